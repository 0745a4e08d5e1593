"""Training parameters, under LightGBM's names."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from amlscore.core.settings import Settings

Metric = Literal["auc", "average_precision", "binary_logloss"]
Fraction = Annotated[float, Field(gt=0, le=1)]
Penalty = Annotated[float, Field(ge=0, le=1e30)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Sign = Annotated[int, Field(ge=-1, le=1)]

MAX_LEAVES = 4096
_FEATURES_PER_TREE = 48
_FULL_SEARCH_SAMPLE_SIZE = 8000

_ALIASES_BY_NAME = {
    "boosting_type": "boosting boost",
    "objective": "objective_type application loss",
    "metric": "metrics metric_types",
    "num_boost_round": "num_iterations num_iteration n_iter num_tree num_trees num_round "
    "num_rounds nrounds n_estimators max_iter",
    "early_stopping_rounds": "early_stopping_round early_stopping n_iter_no_change",
    "learning_rate": "shrinkage_rate eta",
    "num_leaves": "num_leaf max_leaves max_leaf max_leaf_nodes",
    "min_data_in_leaf": "min_data_per_leaf min_data min_child_samples min_samples_leaf",
    "min_sum_hessian_in_leaf": "min_sum_hessian_per_leaf min_sum_hessian min_hessian "
    "min_child_weight",
    "min_gain_to_split": "min_split_gain",
    "lambda_l1": "reg_alpha l1_regularization",
    "lambda_l2": "reg_lambda lambda l2_regularization",
    "max_delta_step": "max_tree_output max_leaf_output",
    "monotone_constraints": "mc monotone_constraint monotonic_cst",
    "feature_fraction": "sub_feature colsample_bytree",
    "bagging_fraction": "sub_row subsample bagging",
    "bagging_freq": "subsample_freq",
    "is_unbalance": "unbalance unbalanced_sets",
    "max_bin": "max_bins",
    "bin_construct_sample_cnt": "subsample_for_bin",
    "enable_bundle": "is_enable_bundle bundle",
    "categorical_feature": "cat_feature categorical_column cat_column categorical_features",
    "seed": "random_seed random_state",
    "num_threads": "num_thread nthread nthreads n_jobs",
    "verbose": "verbosity",
}
_NAME_BY_ALIAS = {
    alias: name for name, aliases in _ALIASES_BY_NAME.items() for alias in aliases.split()
}
_METRIC_BY_ALIAS = {"binary": "binary_logloss", "logloss": "binary_logloss"}


def _parse_list(value: Any) -> Any:
    """Split comma-separated text such as `1,0,-1`, which LightGBM accepts for a list."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value


class Params(Settings):
    """The parameters that the engine supports. Any other key is an error."""

    boosting_type: Literal["gbdt", "goss"] = "gbdt"
    objective: Literal["binary"] = "binary"
    metric: Metric = "auc"
    # In standard errors. The log loss selects among the rounds whose AUC is this close to the best.
    # If `metric` is given, the default is 0, which selects the earliest round with the best value.
    auc_tolerance: Penalty = 2.0
    num_boost_round: Annotated[Count, Field(ge=1)] = 500
    early_stopping_rounds: Count = 50  # 0: never stop early, and keep every tree
    learning_rate: Annotated[float, Field(gt=0, le=10)] = 0.1

    grow_policy: Literal["leaf_wise", "level_wise"] = "leaf_wise"
    num_leaves: Annotated[int, Field(ge=2, le=MAX_LEAVES)] = 31
    max_depth: Annotated[int, Field(lt=2**31)] = 10  # 0 or less: no limit
    min_data_in_leaf: Count | None = None  # None: sized from the data
    min_sum_hessian_in_leaf: Penalty = 1e-3
    min_gain_to_split: Penalty = 0.01
    lambda_l1: Penalty = 0.1
    lambda_l2: Penalty = 1.0
    # Rare positives have tiny hessians, so their Newton steps need a cap (0: none). A lower cap
    # leaves the highest scores tied for dozens of rounds.
    max_delta_step: Penalty = 1.5
    monotone_constraints: Annotated[
        tuple[Sign, ...] | dict[str, Sign], BeforeValidator(_parse_list)
    ] = ()

    feature_fraction: Fraction | None = None  # None: sized from the number of features
    data_sample_strategy: Literal["goss", "bagging"] = "goss"
    top_rate: Annotated[float, Field(ge=0, lt=1)] | None = None  # neither rate: self-sized
    other_rate: Fraction | None = None
    bagging_fraction: Fraction = 1.0
    bagging_freq: Count = 1  # 0: no bagging
    scale_pos_weight: Annotated[float, Field(gt=0, le=1e9)] = 1.0
    is_unbalance: bool = False

    max_bin: Annotated[int, Field(ge=2, le=255)] = 255
    bin_construct_sample_cnt: Annotated[Count, Field(ge=1)] = 65_536
    enable_bundle: bool = True
    max_conflict_rate: Annotated[float, Field(ge=0, lt=1)] = 0.0
    histogram_subtraction: bool = True

    categorical_feature: Annotated[tuple[int | str, ...], BeforeValidator(_parse_list)] = ()
    max_cat_to_onehot: Count = 4
    max_cat_threshold: Annotated[Count, Field(ge=1)] = 32
    min_data_per_group: Count = 100
    cat_smooth: Penalty = 10.0
    cat_l2: Penalty = 10.0

    seed: int = 0
    num_threads: int = 0  # 0 or less: every core
    verbose: int = -1  # above 0: log each round

    @property
    def goss_rates(self) -> tuple[float, float] | None:
        """`(top_rate, other_rate)` with LightGBM's default for an unset one; None if both are."""
        if self.top_rate is None and self.other_rate is None:
            return None
        return 0.2 if self.top_rate is None else self.top_rate, self.other_rate or 0.1

    def get_feature_fraction(self, feature_count: int, sample_size: int) -> float:
        """Return `feature_fraction` for trees that are grown on `sample_size` rows.

        The default is lower for wide data, which is redundant, and for small samples, in which a
        wide search finds spurious splits.
        """
        scale = min(max(sample_size / _FULL_SEARCH_SAMPLE_SIZE, 0.5), 1)
        return self.feature_fraction or min(
            scale * max(_FEATURES_PER_TREE / feature_count, 0.3), 0.8
        )

    def get_min_data_in_leaf(self, row_count: int, sample_size: int) -> int:
        """Return `min_data_in_leaf`, at least 1, for a sample of `row_count` training rows.

        The default is 1% of the rows, up to 160, or 1% of the sample if that is more, up to 200.
        """
        if self.min_data_in_leaf is None:
            return max(min(row_count // 100, 160), min(sample_size // 100, 200), 1)
        return max(self.min_data_in_leaf, 1)

    @model_validator(mode="before")
    @classmethod
    def _resolve_aliases(cls, raw_params: Any) -> Any:
        if not isinstance(raw_params, dict):
            return raw_params
        key_by_name: dict[str, str] = {}
        for key in raw_params:
            name = _NAME_BY_ALIAS.get(key) or key
            if name in key_by_name:
                raise ValueError(f"{key_by_name[name]} and {key} are one parameter: remove one")
            key_by_name[name] = key
        params = {name: raw_params[key] for name, key in key_by_name.items()}
        if "metric" in params:
            params.setdefault("auc_tolerance", 0.0)
        return params

    @field_validator("metric", mode="before")
    @classmethod
    def _parse_metric(cls, value: Any) -> Any:
        names = _parse_list(value)
        if not isinstance(names, list | tuple) or len(names) != 1:
            raise ValueError("expected one metric: auc, average_precision or binary_logloss")
        return _METRIC_BY_ALIAS.get(str(names[0]), names[0])

    @model_validator(mode="after")
    def _validate_combinations(self) -> Self:
        if self.data_sample_strategy == "bagging" and self.boosting_type == "goss":
            raise ValueError("boosting_type goss conflicts with data_sample_strategy bagging")
        if self.goss_rates and self.data_sample_strategy == "bagging":
            raise ValueError("top_rate and other_rate require data_sample_strategy goss")
        if self.goss_rates and sum(self.goss_rates) > 1:
            raise ValueError(
                f"top_rate + other_rate is {sum(self.goss_rates):g}, expected at most 1"
            )
        if self.is_unbalance and self.scale_pos_weight != 1:
            raise ValueError("set is_unbalance or scale_pos_weight, not both")
        return self


type ParamsLike = Params | Mapping[str, Any] | None


def as_params(params: ParamsLike) -> Params:
    """Validate a mapping of parameters. None gives the defaults."""
    return params if isinstance(params, Params) else Params.model_validate(dict(params or {}))


def categorical_columns(params: Params, names: Sequence[str]) -> list[int]:
    """Return the sorted indices in the feature `names` of `params.categorical_feature`."""
    features = params.categorical_feature
    return sorted({_find_feature(feature, names, "categorical_feature") for feature in features})


def get_monotone_signs(params: Params, names: Sequence[str]) -> list[int]:
    """Return, for each of the feature `names`, 1 (increasing), -1 (decreasing) or 0."""
    constraints = params.monotone_constraints
    signs = [0] * len(names)
    if isinstance(constraints, dict):
        for name, sign in constraints.items():
            signs[_find_feature(name, names, "monotone_constraints")] = sign
    elif len(constraints) == len(names):
        signs = list(constraints)
    elif constraints:
        raise ValueError(
            f"monotone_constraints has {len(constraints)} signs for {len(names)} features"
        )
    return signs


def _find_feature(feature: int | str, names: Sequence[str], parameter: str) -> int:
    """Return the index of `feature`, which is a name or an index."""
    if feature in names:
        return names.index(feature)
    if str(feature).isdecimal() and int(feature) < len(names):
        return int(feature)
    raise ValueError(f"{parameter} names {feature!r}, which is none of the {len(names)} features")
