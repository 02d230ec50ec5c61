"""Finding the CUDA toolkit's programs."""

import os
import shutil
import sysconfig

OWN_VARIABLES = {"ncu": "KTUI_NCU"}


def toolkit_program(name: str) -> str | None:
    """The path of one of the CUDA toolkit's programs: from PATH, the toolkit's own folder, or NVIDIA's wheels."""
    if name in OWN_VARIABLES and (named := os.environ.get(OWN_VARIABLES[name])):
        return shutil.which(named)
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    folders = [f"{toolkit}/bin", f"{sysconfig.get_path('platlib')}/nvidia/cu13/bin"]
    return shutil.which(name) or shutil.which(name, path=os.pathsep.join(folders))
