"""Install CPython from conda-forge: `fetch_python.py VERSION PREFIX`. Must run on Python 3.9 and newer."""

import asyncio
import sys

import rattler
from rattler import exceptions


async def install_python(version: str, prefix: str) -> None:
    # The ABI tag excludes the free-threaded build, for which several dependencies have no wheels.
    specs = [f"python {version}.* *_cp{version.replace('.', '')}"]
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(install_python(*sys.argv[1:]))
    except (exceptions.GatewayError, exceptions.SolverError, exceptions.InstallerError) as error:
        sys.exit(str(error))
