# SPDX-License-Identifier: MIT
"""Runs the image under runc, with what the shipped DaemonSet grants and mounts, and no more."""

import json
import os
import shutil

import yaml

from .process import REPOSITORY, run

MANIFEST = REPOSITORY / "docs/examples/kubernetes/daemonset.yaml"


class Pod:
    """`headgate` gives the node's network namespace, and the folders that stand for its own."""

    def __init__(self, headgate, archive):
        self.node, self.folder = headgate.namespace, headgate.namespace.lab.folder("pod")
        config_map, daemon_set = yaml.safe_load_all(MANIFEST.read_text())
        self.spec = daemon_set["spec"]["template"]["spec"]
        self.container, = self.spec["containers"]
        self.rules = self.folder / "rules/headgate.yaml"
        self.rules.parent.mkdir()
        self.rules.write_text(config_map["data"]["headgate.yaml"])
        headgate.pin_dir /= "headgate"
        self.volumes = {"rules": self.rules.parent, "bpffs": headgate.pin_dir.parent,
                        "state": headgate.state_dir, "run": headgate.run_dir}
        for folder in self.volumes.values():
            folder.mkdir(exist_ok=True)

        shutil.unpack_archive(archive, self.folder / "layout", "tar")
        tag = self.container["image"].rpartition(":")[2]
        self.bundle = self.folder / "bundle"
        run("umoci", "unpack", "--image", f"{self.folder}/layout:{tag}", self.bundle)
        self._unpacked = (self.bundle / "config.json").read_text()
        self._runc = ["runc", "--root", self.folder / "runc"]
        self._name = f"headgate-test-{os.getpid()}"  # It names a cgroup, which all runs can see.
        self.node.lab.callback(self.remove)

    def _runtime_config(self, without):
        config, security = json.loads(self._unpacked), self.container["securityContext"]
        process, linux = config["process"], config["linux"]
        assert process["args"][1:] == self.container["args"] and self.spec["hostNetwork"]
        granted = [f"CAP_{name}" for name in security["capabilities"]["add"] if name != without]
        process.update(terminal=False, noNewPrivileges=not security["allowPrivilegeEscalation"],
                       capabilities=dict.fromkeys(["bounding", "effective", "permitted"], granted))
        process["env"] += [f"{item['name']}={item['value']}" for item in self.container["env"]]
        config["root"]["readonly"] = security["readOnlyRootFilesystem"]
        config["mounts"] += [
            {"destination": mount["mountPath"], "source": str(self.volumes[mount["name"]]),
             "type": "bind", "options": ["bind", "ro" if mount.get("readOnly") else "rw"]}
            for mount in self.container["volumeMounts"] if mount["name"] in self.volumes]
        network, = (each for each in linux["namespaces"] if each["type"] == "network")
        network["path"] = f"/run/netns/{self.node.name}"
        return config

    def start(self, without=None):
        """Starts a new container, `without` one capability, and returns the runtime's Process."""
        (self.bundle / "config.json").write_text(json.dumps(self._runtime_config(without)))
        return self.node.lab.start(*self._runc, "run", "--bundle", self.bundle, self._name)

    def signal(self, name):
        run(*self._runc, "kill", self._name, name)

    def remove(self):
        run(*self._runc, "delete", "--force", self._name, status=None)

    def execute(self, *command, **options):
        return run(*self._runc, "exec", self._name, *command, **options)

    def passes(self, probe):
        command = self.container[f"{probe}Probe"]["exec"]["command"]
        return self.execute(*command, status=None).returncode == 0
