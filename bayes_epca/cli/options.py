"""The options, in the groups that `--help` shows."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

_reading = partial(Option, rich_help_panel="Reading the file")
_long = partial(Option, rich_help_panel="Long form: a line for each cell")
_model = partial(Option, rich_help_panel="The model")
_side = partial(Option, rich_help_panel="Side inputs: a file, or for rows also columns of FILE")
_result = partial(Option, rich_help_panel="Results")
_sampler = partial(Option, rich_help_panel="The sampler")

#: An option that may be repeated.
Items = list[str] | None
File = Annotated[
    Path,
    Argument(
        metavar="FILE",
        help="Delimited text, .xlsx, .parquet, .sav, .dta, .npy, .npz, .mtx, .biom, .h5ad, or a "
        "10x folder or .h5 file.",
    ),
]
SavedModel = Annotated[
    Path, Argument(metavar="MODEL", help="A model.npz, or the folder that holds it.")
]
Rank = Annotated[
    str,
    _model(
        "-k",
        "--components",
        metavar="K",
        help="How many components; auto, for those that stand clear of the noise; or a share of "
        "the deviance such as 0.9.",
    ),
]
Force = Annotated[bool, _result("--force", help="Replace results that already exist.")]
MaxIter = Annotated[int | None, _model(metavar="N", help="The most gradients to spend on a fit.")]
ColumnCovariates = Annotated[
    Path | None, _side(metavar="FILE", help="Covariates with a line for each column.")
]
ColumnTree = Annotated[
    Path | None,
    _side(metavar="FILE", help="A Newick tree of the columns, or their correlations as a .csv."),
]
Weights = Annotated[
    str | None, _side(metavar="SOURCE", help="A weight for each row; 2 counts it twice.")
]


@dataclass(frozen=True)
class Reading:
    transpose: Annotated[
        bool | None,
        _reading(help="Fit the file's columns as rows, as for 10x, BIOM, QIIME and featureCounts."),
    ] = None
    label: Annotated[str | None, _reading(metavar="COL", help="The column of row labels.")] = None
    no_label: Annotated[bool, _reading("--no-label", help="Every column is data.")] = False
    columns: Annotated[Items, _reading(metavar="A,B", help="Keep only these columns.")] = None
    drop: Annotated[Items, _reading(metavar="A,B", help="Leave these columns out.")] = None
    missing: Annotated[Items, _reading(metavar="A,B", help="More codes for a missing cell.")] = None
    encoding: Annotated[str, _reading(metavar="NAME", help="Of text, such as cp1252.")] = "utf-8"
    delimiter: Annotated[
        str | None, _reading(metavar="CHAR", help="A character, tab or space.")
    ] = None
    decimal: Annotated[str | None, _reading(metavar="CHAR", help="The decimal mark, . or ,")] = None
    header: Annotated[bool | None, _reading(help="Whether the first line names the columns.")] = (
        None
    )
    skip_lines: Annotated[Items, _reading(metavar="1,2", help="Lines to leave out.")] = None
    sheet: Annotated[str | None, _reading(metavar="NAME", help="The sheet of a workbook.")] = None
    layer: Annotated[
        str | None,
        _reading(
            metavar="NAME", help="An .h5ad layer or raw, an .npz array, a genome or a mothur label."
        ),
    ] = None
    row_field: Annotated[Items, _long(metavar="A,B", help="The fields that name a cell's row.")] = (
        None
    )
    column_field: Annotated[
        Items, _long(metavar="A,B", help="The fields that name its column.")
    ] = None
    value_field: Annotated[str | None, _long(metavar="A", help="The field of its value.")] = None
    codes: Annotated[
        Items, _long(metavar="1=1,6=0,9=NA", help="The value that each code stands for.")
    ] = None
    absent: Annotated[
        Literal["zero", "missing"] | None, _long(help="What a cell with no line is.")
    ] = None


@dataclass(frozen=True)
class Model:
    family: Annotated[
        str | None,
        _model(
            metavar="NAME",
            help="gaussian (the default), bernoulli, binomial, poisson, negative_binomial, gamma, "
            "continuous_bernoulli, pareto, weibull, inverse_gaussian, beta, ordinal, categorical "
            "or multinomial.",
        ),
    ] = None
    formula: Annotated[
        str | None,
        _model(
            metavar="TERMS", help="Terms with a coefficient for each column: 'pH + (1 | site)'."
        ),
    ] = None
    score_formula: Annotated[
        str | None, _model(metavar="TERMS", help="Terms that act through the components.")
    ] = None
    smooth: Annotated[
        str | None,
        _model(metavar="A,B", help="Coordinates over which the scores vary smoothly."),
    ] = None
    knots: Annotated[
        int | None, _model(metavar="N", help="The detail of --smooth; 256 by default.")
    ] = None
    column_family: Annotated[
        Items,
        _model(
            metavar="A,B=NAME",
            help="Another family for some columns; repeat it for others. Levels or trials follow a "
            "colon: size=ordinal:small,large or hits=binomial:20.",
        ),
    ] = None
    levels: Annotated[str | None, _model(metavar="A,B", help="Ordinal levels, lowest first.")] = (
        None
    )
    link: Annotated[
        Literal["log", "canonical"] | None,
        _model(help="For gamma, negative_binomial, pareto, weibull and inverse_gaussian."),
    ] = None
    total: Annotated[
        float | None, _model(metavar="N", help="How many counts a multinomial row is worth.")
    ] = None
    genes: Annotated[
        int | None, _model(metavar="N", help="Keep the N count columns of the highest deviance.")
    ] = None
    batch: Annotated[
        str | None, _model(metavar="SOURCE", help="Batches, whose differences --genes ignores.")
    ] = None
    standardize: Annotated[
        bool, _model("--standardize", help="Scale Gaussian columns to unit variance.")
    ] = False
    row_effect: Annotated[
        bool, _model("--row-effect", help="Give each row an effect, such as depth.")
    ] = False
    no_intercept: Annotated[
        bool, _model("--no-intercept", help="Leave out the columns' intercepts.")
    ] = False
    epsilon: Annotated[
        float | None,
        _model(
            metavar="X",
            help="Fit the plain EPCA objective with this ε, in place of learned priors.",
        ),
    ] = None
    mu0: Annotated[
        float | None, _model(metavar="X", help="The prior's mean. Automatic by default.")
    ] = None
    seed: Annotated[int, _model(metavar="N", help="The random seed.")] = 0


@dataclass(frozen=True)
class SideInputs:
    """What new rows must bring if the fit had it."""

    row_covariates: Annotated[
        str | None,
        _side(metavar="SOURCE", help="Covariates to adjust for, or for the formulas to read."),
    ] = None
    offset: Annotated[
        str | None, _side(metavar="SOURCE", help="On the link scale, for each row or each cell.")
    ] = None
    trials: Annotated[
        str | None,
        _side(
            metavar="N|SOURCE", help="Binomial trials: one number, or for each row or each cell."
        ),
    ] = None


@dataclass(frozen=True)
class Results:
    out: Annotated[Path, _result(metavar="DIR", help="The folder for the results.")]
    color: Annotated[
        str | None,
        _result(
            "--color",
            "--colour",
            metavar="SOURCE",
            help="Colour the rows by COL, FILE or FILE:COL.",
        ),
    ] = None
    rotate: Annotated[
        Literal["varimax", "promax", "procrustes"] | None,
        _result(help="Rotate the components. procrustes aligns axes that are too close."),
    ] = None
    anchor: Annotated[
        Items,
        _result(
            metavar="ROW[=K]", help="Make this row positive on component K, or 1; -K for negative."
        ),
    ] = None
    impute: Annotated[bool, _result("--impute", help="Also write imputed.csv.")] = False
    checkpoint: Annotated[
        Path | None,
        _result(metavar="FILE", help="Keep the run's state here, and resume from it if it exists."),
    ] = None
    force: Force = False


@dataclass(frozen=True)
class Sampler:
    method: Annotated[
        Literal["nuts", "vi"] | None,
        _sampler(help="vi is a variational approximation, for tables too large for NUTS."),
    ] = None
    chains: Annotated[int | None, _sampler(metavar="N", help="How many chains; 4 by default.")] = (
        None
    )
    draws: Annotated[
        int | None, _sampler(metavar="N", help="For each chain; by default, until converged.")
    ] = None
    warmup: Annotated[int | None, _sampler(metavar="N", help="Tuning draws for each chain.")] = None
    target_accept: Annotated[
        float | None, _sampler(metavar="X", help="Nearer 1 takes smaller steps.")
    ] = None
    max_tree_depth: Annotated[
        int | None, _sampler(metavar="N", help="Caps a draw at 2^N gradients.")
    ] = None


@dataclass(frozen=True)
class Job:
    """What to read, and which model to give it."""

    file: Path
    reading: Reading
    sides: SideInputs
    model: Model = Model()
    weights: str | None = None
    column_covariates: Path | None = None
    column_tree: Path | None = None
