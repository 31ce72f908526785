"""Hadoop 2.10 with Kerberos on the test hosts. Its timeouts and its check of virtual memory are the defaults.

`master` has the KDC, the NameNode and the ResourceManager. `node1` and `node2` each have a DataNode and a
NodeManager, and `node2` the label GPU, which it shares with jobs that ask for no label. YARN counts two GPUs
there, but a client sees that only with the settings in `conf-counting-gpus`.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import configuration
import daemons
import kerberos

from tests.support.hosts import ADDRESSES, DOMAIN, OWN, PATH

ROOT = Path(__file__).parents[2]
DOWNLOADS = ROOT / ".cache/hosts"
JARS, JAVA = DOWNLOADS / "jars", DOWNLOADS / "java"
MASTER = f"master.{DOMAIN}"
HDFS = f"hdfs://{MASTER}:8020"
NODES = ("node1", "node2")


def _sites(state):
    return {
        "core": {"fs.defaultFS": HDFS, "hadoop.tmp.dir": f"{OWN}/hadoop"},
        "hdfs": {
            "dfs.replication": 2,
            "dfs.namenode.acls.enabled": "true",
            "dfs.namenode.rpc-bind-host": "0.0.0.0",
            # Hadoop calls the NameNode from the address of the host in its principal, if that names one.
            "dfs.datanode.kerberos.principal": f"hadoop@{configuration.REALM}",
        },
        "yarn": {
            "yarn.application.classpath": ",".join(
                [*configuration.client_classpath(state, JARS), f"{state}/conf-counting-gpus"]
            ),
            "yarn.resourcemanager.hostname": MASTER,
            "yarn.resourcemanager.bind-host": "0.0.0.0",
            "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 500,
            "yarn.scheduler.capacity.resource-calculator": (
                "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator"
            ),
            "yarn.nodemanager.resource.cpu-vcores": 16,
            "yarn.node-labels.enabled": "true",
            "yarn.node-labels.fs-store.root-dir": f"file://{OWN}/hadoop/labels",
            "yarn.scheduler.minimum-allocation-mb": 256,
            "yarn.scheduler.maximum-allocation-mb": 16384,
            "yarn.nodemanager.address": "0.0.0.0:8041",
            "yarn.nodemanager.log-dirs": f"{OWN}/hadoop/logs",
            "yarn.nodemanager.resource.memory-mb": 24576,
            "yarn.nodemanager.env-whitelist": "LANG,JAVA_HOME,JAVA_TOOL_OPTIONS,HADOOP_CONF_DIR,NO_GCE_CHECK",
            "yarn.nodemanager.admin-env": f"MALLOC_ARENA_MAX=4,PATH={state}/bin:{sys.base_prefix}/bin:/bin",
            "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage": 99.5,
            "fs.AbstractFileSystem.file.impl": "org.apache.hadoop.fs.local.QuickLocalFs",
        },
    }


class Cluster:
    def __init__(self, hosts, state):
        self.hosts, self.state = hosts, state
        self.variables = kerberos.variables(state) | {
            "JAVA_HOME": str(JAVA),
            "JAVA_TOOL_OPTIONS": f"-XX:+UseSerialGC -XX:-UsePerfData "
            f"-Djava.security.krb5.conf={state}/kdc/krb5.conf",
            "HADOOP_CONF_DIR": f"{state}/conf",
            "PATH": f"{state}/bin:{JAVA}/bin:{PATH}",
        }
        self._daemons = {}

    def as_user(self, user):
        return self.variables | {"KRB5CCNAME": f"{self.state}/kdc/{user}.ticket"}

    def start(self):
        state, master, here = self.state, self.hosts["master"], os.environ | self.variables
        configuration.write_site_files(state, _sites(state), kerberos=True)
        self._write_settings_that_count_gpus()
        daemons.write_scripts(state, JARS)
        for script in (state / "bin").iterdir():
            script.write_text(
                script.read_text().replace(f"classpath={state}/conf:", "classpath=$HADOOP_CONF_DIR:")
            )
        kerberos.create_realm(state, here, ADDRESSES["master"])
        master.start(state / "kdc.log", "krb5kdc", "-n", **self.variables).wait_for("starting")
        for user in kerberos.KEYTABS:
            kerberos.log_in(state, user, here)

        self._start("master", "resourcemanager")
        master.run(*self._java("namenode"), "-format", "-nonInteractive", **self.variables)
        self._start("master", "namenode")
        quick_chmod = ROOT / "docker/hadoop/QuickLocalFs.java"
        subprocess.run(
            [JAVA / "bin/javac", "-proc:none", "-cp", f"{JARS}/*", "-d", state / "conf", quick_chmod],
            check=True,
        )
        for node in NODES:
            self._start(node, "datanode")
            self._start(node, "nodemanager")
        for node in NODES:
            self._daemons[node, "datanode"].wait_for("Successfully sent block report")
            self._daemons[node, "nodemanager"].wait_for("Registered with ResourceManager")
        self._administer("yarn", "rmadmin", "-addToClusterNodeLabels", "GPU(exclusive=false)")
        self.label("node2", "GPU")
        self._administer("hdfs", "dfs", "-chmod", "1777", "/")
        return self

    def label(self, node, label):
        self._administer("yarn", "rmadmin", "-replaceLabelsOnNode", f"{node}.{DOMAIN}={label}")

    def _administer(self, *command):
        self.hosts["master"].run(*command, **self.as_user("hadoop"))

    def _write_settings_that_count_gpus(self):
        counting = shutil.copytree(self.state / "conf", self.state / "conf-counting-gpus")
        configuration.write_properties(
            counting / "resource-types.xml", {"yarn.resource-types": "yarn.io/gpu"}
        )
        for node, gpus in (("node1", 0), ("node2", 2)):
            file = self.hosts[node].disk / "conf/node-resources.xml"
            configuration.write_properties(file, {"yarn.nodemanager.resource-type.yarn.io/gpu": gpus})

    def _java(self, daemon):
        quick = [] if daemon in ("datanode", "nodemanager") else ["-XX:TieredStopAtLevel=1"]
        path = f"{OWN}/conf:{self.state}/conf:{self.state}/conf-counting-gpus:{JARS}/*"
        return ["java", "-Xmx384m", *quick, "-Dhadoop.log.level=INFO", "-cp", path, daemons.CLASSES[daemon]]

    def _start(self, host, daemon):
        log = self.state / f"{host}-{daemon}.log"
        self._daemons[host, daemon] = self.hosts[host].start(log, *self._java(daemon), **self.variables)
