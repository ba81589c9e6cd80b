"""Anomalies from the daily climatology: their area-weighted mean, smoothed, and for each year."""

import argparse

import numpy as np
import xarray as xr


def analyse(field: xr.DataArray, maps: bool = False) -> xr.Dataset:
    """`field` has daily values on a regular grid of `lat` and `lon`."""
    days = field.groupby("time.dayofyear")
    climatology = days.mean()
    anomalies = days - climatology
    area = np.cos(np.deg2rad(field.lat))
    series = anomalies.weighted(area).mean(["lat", "lon"])
    smooth = series.rolling(time=31, center=True).mean()
    results = {
        "climatology": climatology,
        "series": series,
        "smooth": smooth,
        "yearly": smooth.groupby("time.year").mean(),
    }
    if maps:
        smooth_maps = anomalies.rolling(time=31, center=True).mean()
        results["yearly_maps"] = smooth_maps.groupby("time.year").mean()
    return xr.Dataset({name: each.reset_coords(drop=True) for name, each in results.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", help="netCDF files of daily maps")
    parser.add_argument("--var", help="needed if several variables have three dimensions")
    parser.add_argument("--days", type=int, default=365, help="in a chunk")
    parser.add_argument("--maps", action="store_true", help="also each year's map of anomalies")
    parser.add_argument("-o", "--output", help="also save the results as netCDF")
    given = parser.parse_args()

    with xr.open_mfdataset(given.files, data_vars="minimal", chunks={}) as dataset:
        fields = [name for name, array in dataset.items() if array.ndim == 3]
        if given.var not in fields and (given.var or len(fields) != 1):
            parser.error(f"--var must name a variable with three dimensions; there are {fields}")
        field = dataset[given.var or fields[0]].chunk(time=given.days)
        if "latitude" in field.dims:
            field = field.rename(latitude="lat", longitude="lon")
        results = analyse(field, given.maps).compute()

    for year, anomaly in results.yearly.to_series().items():
        print(year, anomaly)
    if given.output:
        results.to_netcdf(given.output)


if __name__ == "__main__":
    main()
