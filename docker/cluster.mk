HADOOP_JARS := .cache/hadoop/jars
CLUSTER := $(BIN)/python docker/hadoop

.PHONY: hadoop-jars cluster-up cluster-down test-cluster test-cluster-jobs test-cluster-parts

hadoop-jars: $(HADOOP_JARS)/.ready

$(HADOOP_JARS)/.ready: docker/hadoop/pom.xml
	rm -rf $(HADOOP_JARS)
	mvn --batch-mode --quiet --file $< dependency:copy-dependencies \
		-DincludeScope=runtime -DoutputDirectory="$(CURDIR)/$(HADOOP_JARS)"
	touch $@

cluster-up: $(READY) hadoop-jars ## Start HDFS and YARN on loopback; KERBEROS=1 secures them
	$(CLUSTER) $(if $(KERBEROS),--kerberos) up

cluster-down: $(READY) ## Stop that cluster, and delete what it stored
	$(CLUSTER) down

# The tests freeze daemons, so each half has a cluster of its own, and `make --jobs=2` runs both at once.
test-cluster: test-cluster-jobs test-cluster-parts ## Test on a Kerberized HDFS and YARN of its own

ON_A_CLUSTER = tests/servers/on-loopback $(CLUSTER) --kerberos --state .cache/hadoop/$@ run $(BIN)/pytest --no-skips
WHOLE_JOBS := tests/servers/cluster/test_jobs.py

test-cluster-jobs: $(READY) hadoop-jars
	$(ON_A_CLUSTER) $(WHOLE_JOBS)

test-cluster-parts: $(READY) hadoop-jars
	$(ON_A_CLUSTER) tests/servers/cluster --ignore=$(WHOLE_JOBS)
