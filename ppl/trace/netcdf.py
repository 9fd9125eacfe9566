"""Names that the netCDF4 library will not write, such as "(Intercept)". h5netcdf writes them."""

from typing import Any

import xarray as xr


class AnyNames(xr.DataTree):  # type: ignore[no-untyped-call]
    """A trace that is saved by h5netcdf, where xarray would choose netCDF4. Either opens it."""

    __slots__ = ()

    def to_netcdf(self, *args: Any, **options: Any) -> Any:
        options.setdefault("engine", "h5netcdf")
        return super().to_netcdf(*args, **options)
