import numpy as np
import pytest

from amlscore.features.catalog.builder import build_catalog
from tests.features.helpers import FeatureFixture, add_hub, generate_payments
from tests.reference.features import ReferenceFeatures

DATA_SETS = {
    "dense": lambda: generate_payments(5, row_count=170, account_count=9),
    "dates only": lambda: generate_payments(10, row_count=170, step_hours=24),
    "hub above every bound": lambda: add_hub(
        generate_payments(20, row_count=260, account_count=120, day_count=19, step_hours=7)
    ),
}


@pytest.mark.parametrize("follow_up", ["0d", "3d"])
@pytest.mark.parametrize("data_set", DATA_SETS)
def test_every_feature_equals_reference(tmp_path, data_set, follow_up):
    fixture = FeatureFixture(tmp_path, DATA_SETS[data_set](), follow_up=follow_up)
    reference = ReferenceFeatures(
        fixture.table, fixture.spec, fixture.accounts.frame, fixture.known_at_by_row
    )
    row_indices = fixture.row_indices[1::2]
    matrix = fixture.compute_matrix(row_indices)
    for feature, actual in zip(build_catalog(fixture.spec), matrix.T, strict=True):
        expected = [reference.compute_value(row, feature.definition) for row in row_indices]
        np.testing.assert_allclose(
            actual, np.array(expected, float), rtol=3e-6, atol=1e-6, err_msg=feature.name
        )


def test_no_feature_is_constant_in_dense_data(tmp_path):
    fixture = FeatureFixture(tmp_path, DATA_SETS["dense"](), follow_up="3d")
    for feature, values in zip(
        build_catalog(fixture.spec), fixture.compute_matrix().T, strict=True
    ):
        assert len(set(values[~np.isnan(values)])) > 1, feature.name
