"""Runs every benchmark in sequence, and prints its tables. Takes over an hour on two cores, mostly in the peers.

Requires a release build, $SPOTSNE_TEST_DATA (see CONTRIBUTING.md), Debian's dataset-fashion-mnist and
`pip install . -r bench/requirements.txt`. Each script also runs on its own, with flags that select its cases.
To compare two builds of spotsne, use compare.py and registration.py.
"""

import subprocess
import sys
from pathlib import Path

from measure import CACHE_DIRECTORY, create_parser, get_test_data_path

BENCHMARKS: list[list[str | Path]] = [
    ["embed.py"],
    ["formats.py", CACHE_DIRECTORY / "formats"],
    ["decode.py"],
    ["interfaces.py"],
    ["interfaces.py", "--study", "small"],
    ["interfaces.py", "--study", "large"],
    ["scale.py"],
    ["stragglers.py"],
    ["cluster.py", "recovery", CACHE_DIRECTORY / "embed" / "cyto-1000000-32-1.npy"],
]

if __name__ == "__main__":
    create_parser(__doc__).parse_args()
    get_test_data_path("tools")
    for script, *arguments in BENCHMARKS:
        subprocess.run([sys.executable, Path(__file__).with_name(str(script)), *arguments], check=True)
