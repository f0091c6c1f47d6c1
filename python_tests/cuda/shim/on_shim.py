"""Importing this puts the shim at SEQIRL_SHIM in the place of seqirl._C. It serves as a pytest plugin: -p on_shim."""

import importlib.util
import os
import sys
from pathlib import Path

_spec = importlib.util.spec_from_file_location("seqirl._C", next(Path(os.environ["SEQIRL_SHIM"]).glob("_C*.so")))
sys.modules["seqirl._C"] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sys.modules["seqirl._C"])
