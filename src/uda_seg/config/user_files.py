"""The user's own config files, read as people save them."""

from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from uda_seg.config.sections import below
from uda_seg.config.text import Unquoted
from uda_seg.errors import UserError

# Collects the keys that the user's files set, while a config is composed.
keys_in_files: ContextVar[set[str]] = ContextVar("keys_in_files")


class UserFiles(FileConfigSource):
    """A byte-order mark, comments or `---` may come before `# @package`, and names such as `no` or `010` stay text."""

    @staticmethod
    def scheme() -> str:
        return "user"

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        try:
            text = path.read_text("utf-8-sig")
            read, written = OmegaConf.to_container(OmegaConf.create(text)), yaml.load(text, _Verbatim) or {}
        except (yaml.YAMLError, ValueError, AssertionError) as error:
            raise UserError(f"The config cannot be composed, as {path} is not YAML in UTF-8: {error}") from error
        if not isinstance(read, dict):
            raise UserError(f"{path} must hold lines of `key: value`.")
        header = self._get_header_dict("\n".join(line for line in text.splitlines() if line.startswith(("# @", "#@"))))
        group = config_path.partition("/")[0]
        section = "" if header["package"] == "_global_" else header["package"] or group
        if group != "hydra":
            hydras = {name: read[name] for name in ("defaults", "hydra") if name in read}
            # A section with nothing below it, such as a bare `augment:`, changes nothing.
            own = {name: value for name, value in written.items() if name not in hydras and (section or value != EMPTY)}
            keys_in_files.get(set()).update(_names(own, section))
            read = hydras | _marked(own)
        return ConfigResult(self.provider, f"{self.scheme()}://{self.path}", OmegaConf.create(read), header)


EMPTY = Unquoted("", None)


class _Verbatim(yaml.SafeLoader):
    """Keeps the text of each scalar that has no quotes, beside what OmegaConf reads it as."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if not isinstance(node, yaml.ScalarNode) or node.style or "${" in node.value or "\n" in node.value:
            return super().construct_object(node, deep)
        return Unquoted(node.value, OmegaConf.to_container(OmegaConf.create(f"- {node.value}"))[0])  # type: ignore[index]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        self.flatten_mapping(node)
        return {name.value: self.construct_object(value, deep) for name, value in node.value}


def _marked(node: Any) -> Any:
    if isinstance(node, Mapping):
        return {name: _marked(value) for name, value in node.items()}
    if isinstance(node, list):
        return [_marked(item) for item in node]
    if isinstance(node, Unquoted):
        return node.encoded() if isinstance(node.value, int | float) else node.value and node.text
    return node


def _names(node: Mapping[str, Any], section: str) -> Iterator[str]:
    for name, value in node.items():
        yield below(section, name)
        if isinstance(value, Mapping):
            yield from _names(value, below(section, name))
