"""Run every experiment of CEOE-Net, and end with the table of published against measured.

    python scripts/ceoe_net.py OASIS/ --merge Demented=VeryMildDemented,MildDemented,ModerateDemented --out RUN

Any option of `xaimed reproduce` can follow, such as `--recipe fast` where there is no GPU.
"""

import sys

from xaimed.cli import main

STUDIES = "baselines,attention,stft,loss,cost,fusion,weights"

if __name__ == "__main__":
    sys.exit(main(["reproduce", "ceoe-net", *sys.argv[1:], "--study", STUDIES]))
