HADOOP_JARS := .cache/hadoop/jars
CLUSTER := $(BIN)/python docker/hadoop

.PHONY: hadoop-jars cluster-up cluster-down test-cluster test-cluster-jobs test-cluster-parts test-pages-hdfs test-hosts test-hosts-dag

hadoop-jars: $(HADOOP_JARS)/.ready

$(HADOOP_JARS)/.ready: docker/hadoop/pom.xml
	rm -rf $(HADOOP_JARS)
	mvn --batch-mode --quiet --file $< dependency:copy-dependencies \
		-DincludeScope=runtime -DoutputDirectory="$(CURDIR)/$(HADOOP_JARS)"
	touch $@

cluster-up: $(READY) hadoop-jars ## Start HDFS and YARN on loopback, with Kerberos
	$(CLUSTER) up

cluster-down: $(READY) ## Stop that cluster, and delete what it stored
	$(CLUSTER) down

# The tests freeze daemons, so each half has a cluster of its own, and `make --jobs=2` runs both at once.
test-cluster: test-cluster-jobs test-cluster-parts ## Test on a Kerberized HDFS and YARN of its own

ON_A_CLUSTER = tests/servers/on-loopback $(CLUSTER) --state .cache/hadoop/$@ run $(BIN)/pytest --no-skips
WHOLE_JOBS := tests/servers/cluster/test_jobs.py

test-cluster-jobs: $(READY) hadoop-jars
	$(ON_A_CLUSTER) $(WHOLE_JOBS)

test-cluster-parts: $(READY) hadoop-jars
	$(ON_A_CLUSTER) tests/servers/cluster --ignore=$(WHOLE_JOBS)

test-pages-hdfs: $(READY) hadoop-jars ## Run test-pages with the store on a Kerberized HDFS
	PAGES_STORE=hdfs://development/user/developer/pages $(ON_A_CLUSTER) tests/servers/pages

# Hadoop 2.10 needs Java 8, which Debian no longer has. The second environment is a Python on an old glibc.
HOSTS := .cache/hosts

$(HOSTS)/.ready: docker/hadoop/pom.xml
	rm -rf $(HOSTS)/java $(HOSTS)/jars
	micromamba create --quiet --yes --prefix "$(CURDIR)/$(HOSTS)/java" --channel conda-forge openjdk=8
	mvn --batch-mode --quiet --file $< -Dhadoop.version=2.10.2 dependency:copy-dependencies \
		-DincludeScope=runtime -DoutputDirectory="$(CURDIR)/$(HOSTS)/jars"
	touch $@

$(HOSTS)/old-glibc:
	micromamba create --quiet --yes --prefix "$(CURDIR)/$@" --channel conda-forge python=3.11 sysroot_linux-64=2.28 patchelf

ON_HOSTS := tests/servers/hosts/isolated $(BIN)/pytest --no-skips

test-hosts: $(READY) $(HOSTS)/.ready $(HOSTS)/old-glibc ## Test on four hosts with Hadoop 2.10; needs root and micromamba
	$(ON_HOSTS) tests/servers/hosts

test-hosts-dag: $(READY) $(HOSTS)/.ready ## Run only the DAG on those hosts
	$(ON_HOSTS) tests/servers/hosts/test_dag.py
