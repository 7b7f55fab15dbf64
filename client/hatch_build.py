"""Adds the repository's source and licence to a build, since they lie outside this folder."""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SharedSource(BuildHookInterface):
    def initialize(self, version, build_data):
        here = Path(self.root)
        # An unpacked sdist holds them itself.
        repository = here if (here / "PKG-INFO").exists() else here.parent
        places = {"src/nearveil": "src/nearveil", "LICENSE": "LICENSE"}
        if self.target_name == "wheel":
            metadata = f"nearveil_client-{self.metadata.version}.dist-info"
            places = {"src/nearveil": "nearveil", "LICENSE": f"{metadata}/licenses/LICENSE"}
        for source, place in places.items():
            build_data["force_include"][str(repository / source)] = place
