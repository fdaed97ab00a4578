"""The speed and memory benchmarks. Run them on an idle machine.

    python benchmarks/run.py [NAME …]

With no names it runs them all, which takes hours on two cores. `peers/install.sh` builds the other
tools' environments when they are first needed. BAYES_EPCA_DATA names the folder of real tables.
"""

import sys

import designs
import paths
import point
import samplers
import scale
import wide

BENCHMARKS = {
    function.__name__: function
    for function in (
        *(point.poisson, point.others, point.adam, point.pca, point.gradient),
        *(samplers.general, samplers.special, samplers.variational),
        *(scale.pbmc, scale.news, scale.million, scale.posterior, wide.methods),
        *(scale.streamed, scale.many_shapes, scale.levels, paths.paths),
        *(designs.booklets, designs.beetle, designs.fungi, designs.fungi_hmsc),
        *(designs.moss, designs.smooth_rows),
    )
}

if __name__ == "__main__":
    if set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"Choose from: {', '.join(BENCHMARKS)}.")
    for name in sys.argv[1:] or BENCHMARKS:
        print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
        BENCHMARKS[name]()
