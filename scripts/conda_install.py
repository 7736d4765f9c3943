"""Install conda-forge packages where there is no conda client.

Usage: conda_install.py PREFIX PACKAGE...
"""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def create_environment(prefix: str, packages: list[str]) -> None:
    records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create_environment(sys.argv[1], sys.argv[2:]))
    # rattler's worker threads can crash an interpreter that shuts down around them.
    os._exit(0)
