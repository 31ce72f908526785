"""The ports and the site files of the development cluster. Every address is on loopback."""

import sys
from pathlib import Path
from xml.etree import ElementTree

# A YARN without Kerberos runs the commands of anyone who can reach it.
HOST = "localhost"
NAME_SERVICE = "development"
REALM = "DEVELOPMENT.LOCAL"
GPU_LABEL = "GPU"
GPU_QUEUE = "gpu"

PORTS = {
    "kdc": 19088,
    "namenode-1": 19100,
    "namenode-2": 19200,
    "datanode": 19300,
    "resourcemanager": 19400,
    "nodemanager-cpu": 19500,
    "nodemanager-gpu": 19600,
}
"""A daemon's main port. Its web page is on the next one, and its other services follow."""

Properties = dict[str, object]


def address(daemon: str, offset: int = 0) -> str:
    return f"{HOST}:{PORTS[daemon] + offset}"


def client_classpath(state: Path, jars: Path) -> list[str]:
    """Without Bouncy Castle, which only daemons need, and whose signatures are slow to check."""
    needed = (jar for jar in sorted(jars.glob("*.jar")) if not jar.name.startswith("bc"))
    return list(map(str, [state / "conf", *needed]))


def on_loopback(state: Path, jars: Path) -> dict[str, Properties]:
    return {"core": _core(state), "hdfs": _hdfs(state), "yarn": _yarn(state, jars)}


def write_site_files(state: Path, sites: dict[str, Properties], kerberos: bool) -> None:
    for site, properties in sites.items():
        secured = _secured(state)[site] if kerberos else {}
        write_properties(state / f"conf/{site}-site.xml", secured | properties)
    write_properties(state / "conf/capacity-scheduler.xml", _queues())
    (state / "conf/log4j.properties").write_text(
        "log4j.rootLogger=${hadoop.log.level},console\n"
        "hadoop.log.level=WARN\n"
        "log4j.logger.org.apache.hadoop.util.NativeCodeLoader=ERROR\n"
        "log4j.appender.console=org.apache.log4j.ConsoleAppender\n"
        "log4j.appender.console.target=System.err\n"
        "log4j.appender.console.layout=org.apache.log4j.PatternLayout\n"
        "log4j.appender.console.layout.ConversionPattern=%d{ISO8601} %p %c{1}: %m%n\n"
    )
    # Maven's jars hold no web pages for HDFS, whose daemons refuse to start without the folders.
    for pages in ("hdfs", "datanode", "static"):
        (state / "conf/webapps" / pages).mkdir(parents=True)


def _own_properties(state: Path, daemon: str) -> Properties:
    """What sets a daemon apart from its twin."""
    if daemon.startswith("namenode"):
        return {"dfs.ha.namenode.id": daemon, "dfs.namenode.name.dir": (state / daemon).as_uri()}
    if not daemon.startswith("nodemanager"):
        return {}
    labelled = {
        "yarn.nodemanager.node-labels.provider": "config",
        "yarn.nodemanager.node-labels.provider.configured-node-partition": GPU_LABEL,
        "yarn.nodemanager.resource.memory-mb": 8192,
    }
    return {
        "fs.AbstractFileSystem.file.impl": "org.apache.hadoop.fs.local.QuickLocalFs",
        "yarn.nodemanager.address": address(daemon),
        "yarn.nodemanager.webapp.address": address(daemon, 1),
        "yarn.nodemanager.localizer.address": address(daemon, 2),
        "yarn.nodemanager.local-dirs": state / daemon / "local",
        "yarn.nodemanager.log-dirs": state / daemon / "logs",
    } | (labelled if daemon.endswith("gpu") else {})


def _core(state: Path) -> Properties:
    return {"fs.defaultFS": f"hdfs://{NAME_SERVICE}", "hadoop.tmp.dir": state / "tmp"}


def _hdfs(state: Path) -> Properties:
    namenodes = ("namenode-1", "namenode-2")
    return {
        "dfs.nameservices": NAME_SERVICE,
        f"dfs.ha.namenodes.{NAME_SERVICE}": ",".join(namenodes),
        **{f"dfs.namenode.rpc-address.{NAME_SERVICE}.{name}": address(name) for name in namenodes},
        **{f"dfs.namenode.http-address.{NAME_SERVICE}.{name}": address(name, 1) for name in namenodes},
        f"dfs.client.failover.proxy.provider.{NAME_SERVICE}": (
            "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"
        ),
        "dfs.namenode.shared.edits.dir": (state / "edits").as_uri(),
        "dfs.ha.standby.checkpoints": "false",
        "dfs.replication": 1,
        "dfs.heartbeat.interval": 1,
        "dfs.namenode.block.deletion.unlock.interval.ms": 1000,  # Or an idle NameNode wakes every 10 ms.
        "dfs.datanode.data.dir": (state / "datanode").as_uri(),
        "dfs.datanode.hostname": HOST,
        "dfs.datanode.address": address("datanode"),
        "dfs.datanode.http.address": address("datanode", 1),
        "dfs.datanode.ipc.address": address("datanode", 2),
    }


def _yarn(state: Path, jars: Path) -> Properties:
    return {
        "yarn.application.classpath": ",".join(client_classpath(state, jars)),
        "yarn.resourcemanager.hostname": HOST,
        "yarn.resourcemanager.address": address("resourcemanager"),
        "yarn.resourcemanager.webapp.address": address("resourcemanager", 1),
        "yarn.resourcemanager.scheduler.address": address("resourcemanager", 2),
        "yarn.resourcemanager.resource-tracker.address": address("resourcemanager", 3),
        "yarn.resourcemanager.admin.address": address("resourcemanager", 4),
        "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 250,
        "yarn.acl.enable": "true",
        "yarn.admin.acl": "hadoop",
        "yarn.node-labels.enabled": "true",
        "yarn.node-labels.configuration-type": "distributed",
        "yarn.node-labels.fs-store.root-dir": (state / "labels").as_uri(),
        "yarn.node-attribute.fs-store.root-dir": (state / "attributes").as_uri(),
        "yarn.scheduler.minimum-allocation-mb": 128,
        "yarn.scheduler.maximum-allocation-mb": 16384,
        "yarn.scheduler.maximum-allocation-vcores": 8,
        "yarn.nodemanager.hostname": HOST,
        "yarn.nodemanager.resource.memory-mb": 32768,
        "yarn.nodemanager.resource.cpu-vcores": 16,
        "yarn.nodemanager.env-whitelist": "LANG,JAVA_HOME,JAVA_TOOL_OPTIONS,HADOOP_CONF_DIR",
        # Containers need a bare Python of the submitter's version.
        "yarn.nodemanager.admin-env": f"PATH={state}/bin:{sys.base_prefix}/bin:/usr/bin:/bin",
        "yarn.nodemanager.vmem-check-enabled": "false",
        "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage": 99.5,
        # Aggregation needs Hadoop's native library, and kills the NodeManagers without it.
        "yarn.log-aggregation-enable": "false",
    }


def _queues() -> Properties:
    properties = {
        "maximum-am-resource-percent": 0.5,
        "root.queues": f"default,{GPU_QUEUE}",
        # Rights are inherited, and by default the root lets everybody see and kill every application.
        "root.acl_administer_queue": " ",
        "root.default.capacity": 50,
        "root.default.user-limit-factor": 2,
        "root.default.accessible-node-labels": " ",
        f"root.{GPU_QUEUE}.capacity": 50,
        f"root.{GPU_QUEUE}.user-limit-factor": 2,
        f"root.{GPU_QUEUE}.accessible-node-labels": GPU_LABEL,
        f"root.{GPU_QUEUE}.accessible-node-labels.{GPU_LABEL}.capacity": 100,
        f"root.accessible-node-labels.{GPU_LABEL}.capacity": 100,
    }
    return {f"yarn.scheduler.capacity.{name}": value for name, value in properties.items()}


def _secured(state: Path) -> dict[str, Properties]:
    daemon, web, keytab = f"hadoop/{HOST}@{REALM}", f"HTTP/{HOST}@{REALM}", state / "kdc/hadoop.keytab"
    core: Properties = {
        "hadoop.security.authentication": "kerberos",
        "hadoop.rpc.protection": "privacy",
        "hadoop.user.group.static.mapping.overrides": "hadoop=supergroup;developer=;colleague=",
        # Hadoop 3.4.3 cannot turn WebHDFS off, and without these it serves files to anyone.
        "hadoop.http.filter.initializers": "org.apache.hadoop.security.AuthenticationFilterInitializer",
        "hadoop.http.authentication.type": "kerberos",
        "hadoop.http.authentication.kerberos.principal": web,
        "hadoop.http.authentication.kerberos.keytab": keytab,
        "hadoop.http.authentication.signature.secret.file": state / "kdc/cookie.secret",
    }
    hdfs: Properties = {
        **{f"dfs.{kind}.kerberos.principal": daemon for kind in ("namenode", "datanode")},
        **{f"dfs.{kind}.keytab.file": keytab for kind in ("namenode", "datanode")},
        "dfs.web.authentication.kerberos.principal": web,
        "dfs.block.access.token.enable": "true",
        "dfs.data.transfer.protection": "privacy",
        "dfs.encrypt.data.transfer.cipher.suites": "AES/CTR/NoPadding",
        "ignore.secure.ports.for.testing": "true",
    }
    yarn: Properties = {
        **{f"yarn.{kind}.principal": daemon for kind in ("resourcemanager", "nodemanager")},
        **{f"yarn.{kind}.keytab": keytab for kind in ("resourcemanager", "nodemanager")},
    }
    return {"core": core, "hdfs": hdfs, "yarn": yarn}


def write_properties(file: Path, properties: Properties) -> None:
    root = ElementTree.Element("configuration")
    for name, value in properties.items():
        entry = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(entry, "name").text = name
        ElementTree.SubElement(entry, "value").text = str(value)
    ElementTree.indent(root)
    file.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(root).write(file)


def write_own_site_file(state: Path, daemon: str) -> Path:
    """A folder for the front of the daemon's classpath, whose site file adds to the shared one."""
    site = "hdfs-site.xml" if daemon.startswith("namenode") else "yarn-site.xml"
    shared = ElementTree.parse(state / "conf" / site).getroot()
    properties: Properties = {each.findtext("name", ""): each.findtext("value") for each in shared}
    write_properties(state / f"conf-{daemon}" / site, properties | _own_properties(state, daemon))
    return state / f"conf-{daemon}"
