"""Run every experiment of the ADNI ensemble paper, and end with the table of published against measured.

    python scripts/adni_ensemble.py ADNI/ --labels collection.csv --out RUN

Any option of `xaimed reproduce` can follow, such as `--recipe fast` where there is no GPU.
"""

import sys

from xaimed.cli import main

STUDIES = "lime,noise,trust"

if __name__ == "__main__":
    sys.exit(main(["reproduce", "adni-ensemble", *sys.argv[1:], "--study", STUDIES]))
