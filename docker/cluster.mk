HADOOP_JARS := .cache/hadoop/jars
CLUSTER := $(BIN)/python docker/hadoop

.PHONY: hadoop-jars cluster-up cluster-down test-cluster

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

test-cluster: $(READY) hadoop-jars ## Test on a Kerberized HDFS and YARN of its own
	tests/servers/on-loopback $(CLUSTER) --kerberos --state .cache/hadoop/test-cluster \
		run $(BIN)/pytest --no-skips tests/servers/cluster
