"""Run every experiment of the GI hybrid paper, and end with the table of published against measured.

    python scripts/gi_hybrid.py kvasir-v2/ --out RUN

Any option of `xaimed reproduce` can follow, such as `--recipe fast` where there is no GPU.
"""

import sys

from xaimed.cli import main

STUDIES = "branches,shortcut,trust"

if __name__ == "__main__":
    sys.exit(main(["reproduce", "gi-hybrid", *sys.argv[1:], "--study", STUDIES]))
