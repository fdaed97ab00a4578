"""The first axis of the 109th Senate against the ideal points of R's pscl::ideal.

    python benchmarks/ideal_points.py DATA_DIR [RSCRIPT]

RSCRIPT needs the pscl package, for example from `micromamba create -c conda-forge r-pscl`.
"""

import io
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_epca as be

R_PROGRAM = """
suppressMessages(library(pscl)); set.seed(1)
votes <- as.matrix(read.csv(commandArgs(TRUE)[1], row.names = 1))
calls <- rollcall(votes, legis.names = rownames(votes))
invisible(capture.output(fit <- ideal(calls, d = 1, normalize = TRUE)))
write.csv(fit$xbar)
"""

if __name__ == "__main__":
    path, rscript = Path(sys.argv[1]) / "senate109.csv", (sys.argv[2:] or ["Rscript"])[0]
    output = subprocess.run(
        [rscript, "-e", R_PROGRAM, path], capture_output=True, text=True, check=True
    )
    ideal = pd.read_csv(io.StringIO(output.stdout), index_col=0).iloc[:, 0]
    votes = pd.read_csv(path, index_col=0)
    for rank in (1, 2):
        start = time.perf_counter()
        axis = be.BayesianEPCA(rank, "bernoulli").fit(votes).frame("scores")["PC1"]
        correlation = abs(np.corrcoef(axis, ideal[axis.index])[0, 1])
        print(f"rank {rank}: correlation {correlation:.4f}, in {time.perf_counter() - start:.0f} s")
