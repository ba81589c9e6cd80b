"""What stored numbers stand for: valid ranges, fills, packing, and cells never written."""

import numpy as np
import pytest

from tests.files.support import assert_same, dataset, load, refusal

h5py, netcdf = pytest.importorskip("h5py"), pytest.importorskip("netCDF4")

NAN = np.nan
KINDS = ["NETCDF3_CLASSIC", "NETCDF4"]


def gaps(values, dtype):
    return np.ma.masked_array([v or 0 for v in values], [v is None for v in values], dtype)


@pytest.fixture
def save(tmp_path):
    """Writes the numbers as they are; with `length`, the last cells stay unwritten."""

    def write(values, kind="NETCDF4", length=None, **attrs):
        if kind == "zarr":
            zarr, path = pytest.importorskip("zarr"), tmp_path / "a.zarr"
            array = zarr.create_array(path, data=values)
            array.attrs.update({key: np.asarray(value).tolist() for key, value in attrs.items()})
            return path
        with netcdf.Dataset(tmp_path / "a.nc", "w", format=kind) as file:
            file.createDimension("n", length or len(values))
            file.createVariable("v", values.dtype, "n")[: len(values)] = values
            file["v"].setncatts(attrs)
        return tmp_path / "a.nc"

    return write


@pytest.mark.parametrize("kind", [*KINDS, "zarr"])
def test_values_outside_the_valid_range_are_missing(save, kind):
    values = np.int16([0, 100, -9999, 101])
    path = save(values, kind, valid_range=np.int16([0, 100]))
    assert_same(load(path), gaps([0, 100, None, None], "i2"))
    assert_same(load(path, valid_range=False), values)


TENTHS = {"scale_factor": 0.1}
HALVES = {"scale_factor": np.float32(0.5), "add_offset": np.float32(10)}


@pytest.mark.parametrize(
    ("values", "attrs", "expected"),
    [
        (np.float32([-1, 0, np.inf]), {"valid_min": 0}, np.float32([NAN, 0, np.inf])),
        (np.float32([0.1, 0.2]), {"valid_max": 0.1}, np.float32([0.1, NAN])),
        (np.float64([0.1, 0.09]), {"valid_min": np.float32(0.1)}, [0.1, NAN]),
        (np.float32([1, 9]), {"valid_range": "0.f, 5.f"}, np.float32([1, NAN])),
        (np.float32([1, 9]), {"valid_range": [-1e300, np.inf]}, np.float32([1, 9])),
        (np.int32([0, 1, 2]), {"valid_range": [0.5, 1.5]}, gaps([None, 1, None], "i4")),
        (np.int64([2**60, 2**60 + 1]), {"valid_max": 2**60}, gaps([2**60, None], "i8")),
        # In the stored type, a range applies before unpacking; in the unpacked type, after.
        (np.int16([4, 30]), {**HALVES, "valid_max": np.int16(20)}, np.float32([12, NAN])),
        (np.int16([20, 21]), {**HALVES, "valid_max": np.float32(20)}, np.float32([20, NAN])),
        (np.int16([3, 4]), {**TENTHS, "valid_max": 0.3}, [3 * 0.1, NAN]),
        (np.int16([1, -1]), {"scale_factor": -2.0, "valid_min": 0.0}, [NAN, 2]),
        (np.float32([1, 9]), {"scale_factor": 2.0, "valid_max": 10.0}, [2, NAN]),
        (
            np.int16([1, -7, -5]),
            {"_Unsigned": "true", "valid_range": np.int16([0, -6])},
            gaps([1, 65529, None], "u2"),
        ),
        (np.int8([1, -2]), {"valid_range": np.int16([0, 255])}, np.uint8([1, 254])),
        (np.uint8([1, 254]), {"_Unsigned": "false"}, np.int8([1, -2])),
        (np.int16([-32767]), {"valid_range": np.int16([-32767, 32767])}, np.int16([-32767])),
    ],
)
def test_ranges_of_every_type(save, values, attrs, expected):
    assert_same(load(save(values, **attrs)), expected)


@pytest.mark.parametrize("declared", [[5, 0], [1, 2, 3], "0 to 5"])
def test_a_range_that_makes_no_sense_is_refused(save, declared):
    path = save(np.float32([1]), valid_range=declared)
    assert "--no-valid-range" in refusal(path)
    assert_same(load(path, valid_range=False), np.float32([1]))


def test_a_coordinate_has_no_gaps(tmp_path):
    with netcdf.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("lon", 2)
        file.createVariable("lon", "f4", "lon")[:] = [0, 270]
        file["lon"].valid_range = np.float32([-180, 180])
    assert_same(load(tmp_path / "a.nc", "lon"), np.float32([0, 270]))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("text", ["-99.9f", " -99.9 ", "-9.99D1", "-99.9F, -88", "NaNf -99.9"])
def test_a_missing_value_in_text(save, dtype, text):
    path = save(np.array([1, -99.9, 3], dtype), missing_value=text)
    assert_same(load(path), np.array([1, NAN, 3], dtype))


def test_other_attributes_in_text(save):
    path = save(np.int16([2, -999]), missing_value="-999s", scale_factor="0.5f")
    assert_same(load(path), np.float32([1, NAN]))
    assert_same(load(save(np.float32([1]), missing_value="none")), np.float32([1]))


@pytest.mark.parametrize("text", ["-99,9", "below -99"])
def test_a_missing_value_that_cannot_be_read_is_refused(save, text):
    path = save(np.float32([1, -99.9]), missing_value=text)
    assert f"'v': its missing_value, {text!r}, is not a number; pass" in refusal(path)
    assert_same(load(path, missing=-99.9), np.float32([1, NAN]))


@pytest.mark.parametrize("dtype", ["i2", "u2", "i4", "u4", "i8", "u8"])
def test_an_unwritten_cell_is_missing(save, dtype):
    assert_same(load(save(np.array([1], dtype), length=2)), gaps([1, None], dtype))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [2, 4])
def test_an_unwritten_cell_of_an_unsigned_variable_is_missing(save, kind, size):
    path = save(np.array([-2], f"i{size}"), kind, length=2, _Unsigned="true")
    assert_same(load(path), gaps([256**size - 2, None], f"u{size}"))


@pytest.mark.parametrize(
    ("values", "attrs", "expected"),
    [
        (np.int64([2**53 + 1]), {"scale_factor": 1}, np.int64([2**53 + 1])),
        (np.int64([2**53 + 1]), {"scale_factor": 1.0, "add_offset": 0.0}, np.int64([2**53 + 1])),
        (np.int64([2**53 + 1]), {"scale_factor": -3, "add_offset": 1}, [-3 * 2**53 - 2]),
        (np.int16([32767]), {"scale_factor": np.int16(32767)}, np.int64([32767**2])),
        (np.int64([2**62 + 1]), {"add_offset": np.uint64(2**63)}, np.uint64([3 * 2**62 + 1])),
        (np.int64([1, 2**62]), {"scale_factor": 4, "missing_value": 2**62}, gaps([4, None], "i8")),
    ],
)
def test_integer_factors_keep_every_digit(save, values, attrs, expected):
    assert_same(load(save(values, **attrs)), expected)


def test_unpacked_integers_never_wrap(save):
    assert f"unpacks to {2**64}, beyond int64" in refusal(save(np.int64([2**62]), scale_factor=4))


@pytest.mark.parametrize("chunks", [None, 1, 3])
def test_a_variable_is_as_long_as_its_unlimited_dimension(tmp_path, chunks):
    path = tmp_path / "a.nc"
    with netcdf.Dataset(path, "w") as file:
        file.createDimension("time", None)
        file.createDimension("x", 2)
        file.createVariable("full", "f4", "time")[:] = [1, 2, 3, 4]
        file.createVariable("time", "f8", "time")[:3] = [0, 1, 2]
        file.createVariable("floats", "f4", ("x", "time"))[:, :2] = [[1, 2], [3, 4]]
        file.createVariable("bytes", "u1", "time")[:2] = [255, 0]
        file.createVariable("packed", "i2", "time", zlib=True).scale_factor = 0.5
        file.createVariable("words", str, "time")[0] = "a"
        file.createGroup("below").createVariable("v", "i4", "time")[:1] = 7
        file.createGroup("apart").createDimension("time", None)
        file["apart"].createVariable("v", "i4", "time")[:1] = 7
    expected = {
        "time": [0, 1, 2, NAN],
        "floats": np.float32([[1, 2, NAN, NAN], [3, 4, NAN, NAN]]),
        "bytes": gaps([255, 0, None, None], "u1"),
        "packed": [NAN] * 4,
        "below/v": gaps([7, None, None, None], "i4"),
        "apart/v": gaps([7], "i4"),
    }
    for name, values in expected.items():
        assert_same(load(path, name, chunks=chunks), values)
    assert dataset(path).variables["words"].values().tolist() == [b"a", b"", b"", b""]


def test_a_compressed_array_that_was_never_written_is_its_fill_value(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("v", (200, 200), "f8", chunks=(100, 100), compression=1, fillvalue=1)
    # What HDF5 says of such an array's chunks is arbitrary, so asking fails only now and then.
    monkeypatch.setattr("mgreduce.files.hdf5_chunks.Chunks", pytest.fail)
    assert_same(load(tmp_path / "a.h5"), np.ones((200, 200)))


def test_text_is_utf_8_and_other_bytes_are_escaped(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in ("utf-8", "latin-1"):
            file[name] = [1]
            file[name].attrs["units"] = np.bytes_("°C".encode(name))
    units = {name: v.units for name, v in dataset(tmp_path / "a.h5").variables.items()}
    assert units == {"utf-8": "°C", "latin-1": r"\xb0C"}
