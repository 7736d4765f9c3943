"""Calls the plugin with no Wasm and no cluster: python3 -m unittest"""

import unittest

from oarlock import Response
from oarlock_testing import Scenario
from plugin import reconcile


class PluginTest(unittest.TestCase):
    def test_the_greeting_names_whom_it_is_for(self) -> None:
        response = Response()
        reconcile(Scenario({"metadata": {"name": "sample"}, "spec": {"to": "world"}}).request(), response)
        self.assertIn("world", response.children[0].manifest["data"]["greeting"])
