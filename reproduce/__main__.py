"""python -m reproduce FOLDER"""

import argparse
import sys
from pathlib import Path

from bpinn_cli.errors import InputError
from bpinn_cli.results.folder import REPORT
from reproduce.page import write_reproduction

parser = argparse.ArgumentParser("python -m reproduce", description="Rebuild the page.")
parser.add_argument("folder", type=Path)
folder = parser.parse_args().folder
try:
    is_complete = write_reproduction(folder)
except InputError as error:
    parser.error(str(error))
print(folder / REPORT)
sys.exit(0 if is_complete else "Some jobs failed or are missing: see the sweeps' own reports.")
