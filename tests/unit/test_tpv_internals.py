"""Our one patch of TPV."""

import copy

from support.tpv_site import rule, tpv_config
from tpv.core import entities
from tpv.core.loader import TPVConfigLoader

from tpv_oom.plugin.mapping import tpv_internals

CONFIG = tpv_config(tools={"tool": {"inherits": "default", "resubmit": {"more": {"scale_mem": 3}}}})


def tools_rule():
    return TPVConfigLoader(copy.deepcopy(CONFIG)).config.tools["tool"].resubmit["more"]


def test_rules_are_refined_only_until_the_patch_is_undone(monkeypatch):
    monkeypatch.setattr(entities, "default_dict_copier", tpv_internals._tpvs_copier)
    with tpv_internals.refine_rules_in_tpv():
        with tpv_internals.refine_rules_in_tpv():
            pass
        assert tools_rule() == rule(scale_mem=3)
    assert tools_rule() == {"scale_mem": 3}
