"""Masks whose keys are agreed once, for many sums."""

import numpy as np
import pytest
from scipy import stats

from feddet.privacy.cohort import CohortMember, neighbours
from feddet.privacy.secure_sum import Breach


def cohort_of(count):
    names = sorted(f"site-{number}" for number in range(count))
    members = [CohortMember(name) for name in names]
    keys = {name: member.public_key for name, member in zip(names, members, strict=True)}
    return [(m, {n: keys[n] for n in neighbours(names, place)}) for place, m in enumerate(members)]


def masked(cohort, terms, step):
    rows = terms.copy()
    for (member, keys), row in zip(cohort, rows, strict=True):
        member.mask(row, step, keys)
    return rows


def is_noise(row):
    return stats.chisquare(np.bincount(row.view(np.uint8), minlength=256)).pvalue > 1e-7


@pytest.mark.parametrize("count", [2, 3, 33, 50])
def test_only_the_whole_sum_of_one_step_can_be_told_from_noise(count):
    cohort = cohort_of(count)
    terms = np.random.default_rng(0).integers(0, 3, (count, 4096), np.uint32)
    first, second = masked(cohort, terms, 0), masked(cohort, terms, 1)
    for rows in (first, second):
        np.testing.assert_array_equal(rows.sum(0, np.uint32), terms.sum(0))
    assert not is_noise(terms[0])
    assert all(map(is_noise, [*first, *(first - second), first[1:].sum(0, np.uint32)]))
    assert max(len(keys) for _, keys in cohort) == min(32, count - 1)


def test_a_mask_is_never_used_twice_nor_made_from_a_bad_key():
    (member, keys), _ = cohort_of(2)
    row = np.zeros(8, np.uint32)
    member.mask(row, 4, keys)
    for step, given in [(4, keys), (3, keys), (5, {"a": member.public_key}), (6, {"a": bytes(32)})]:
        with pytest.raises(Breach):
            member.mask(row, step, given)
