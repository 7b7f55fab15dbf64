"""Adds the repository's source and licence to a build, since they lie outside this folder."""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SharedSource(BuildHookInterface):
    def initialize(self, version, build_data):
        here, included = Path(self.root), build_data["force_include"]
        if (here / "PKG-INFO").exists():  # An unpacked sdist holds both, and Hatch sees LICENSE.
            included[str(here / "nearveil")] = "nearveil"
            return
        included[str(here.parent / "src" / "nearveil")] = "nearveil"
        licences = f"nearveil_client-{self.metadata.version}.dist-info/licenses"
        place = f"{licences}/LICENSE" if self.target_name == "wheel" else "LICENSE"
        included[str(here.parent / "LICENSE")] = place
