"""A netCDF file's area-weighted series, climatology and extremes, with each cell's trend.

The results have the same bits on every device, and for any --steps.
"""

import argparse

import numpy as np
import xarray as xr

import mgreduce.xarray  # noqa: F401  (adds .mg)

NANOSECONDS_A_DECADE = 3652.5 * 86400e9  # A trend against dates is per nanosecond.


def summarize(field: xr.DataArray, device: str) -> xr.Dataset:
    """`field` has a dimension `time`, and a regular grid of latitudes and longitudes."""
    latitude = field["lat" if "lat" in field.coords else "latitude"]
    area = np.cos(np.deg2rad(latitude.astype(np.float64)))
    space = [name for name in field.dims if name != "time"]
    series, months = (
        field.mg.mean(space, weights=area, device=device),
        field.mg.groupby("time.month"),
    )
    slope, _ = field.mg.trend("time", device=device)
    results = {
        "series": series,
        "climatology": months.mean(device=device),
        "p99": field.mg.percentile(99, device=device),
        "monthly_p90": months.quantile(0.9, device=device),
        "running_mean": field.mg.rolling(time=13, min_periods=7, center=True).mean(device=device),
        "trend": slope,
        "correlation": field.mg.corr(series, "time", device=device),  # The series is the index.
    }
    return xr.Dataset({name: each.reset_coords(drop=True) for name, each in results.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--var", help="needed if several variables have three dimensions")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--steps", type=int, help="time steps in a chunk")
    parser.add_argument("-o", "--output", help="also save the results as netCDF")
    given = parser.parse_args()

    with xr.open_dataset(given.file) as dataset:
        fields = [name for name, array in dataset.items() if array.ndim == 3]
        if given.var not in fields and (given.var or len(fields) != 1):
            parser.error(f"--var must name a variable with three dimensions; there are {fields}")
        field = dataset[given.var or fields[0]].chunk(time=given.steps or "auto")
        results = summarize(field, given.device).compute()

    print("Area-weighted mean:", results.series.to_series().to_string(), sep="\n")
    print("\nMonthly climatology:", results.climatology, sep="\n")
    print("\nMonthly 90th percentile:", results.monthly_p90, sep="\n")
    print("\nRunning mean of 13 steps:", results.running_mean, sep="\n")
    print("\nTrend per decade:", results.trend * NANOSECONDS_A_DECADE, sep="\n")
    print("\nCorrelation with the area-weighted mean:", results.correlation, sep="\n")
    print("\n99th percentile:", results.p99.item())
    if given.output:
        results.to_netcdf(given.output)


if __name__ == "__main__":
    main()
