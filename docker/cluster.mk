HADOOP_JARS := .cache/hadoop/jars
CLUSTER := $(BIN)/python docker/hadoop

.PHONY: cluster-up cluster-down test-cluster

$(HADOOP_JARS)/.ready: docker/hadoop/pom.xml
	rm -rf $(HADOOP_JARS)
	mvn --batch-mode --quiet --file $< dependency:copy-dependencies \
		-DincludeScope=runtime -DoutputDirectory="$(CURDIR)/$(HADOOP_JARS)"
	touch $@

cluster-up: $(READY) $(HADOOP_JARS)/.ready ## Start HDFS and YARN on loopback; KERBEROS=1 secures them
	$(CLUSTER) $(if $(KERBEROS),--kerberos) up

cluster-down: $(READY) ## Stop that cluster, and delete what it stored
	$(CLUSTER) down

test-cluster: $(READY) $(HADOOP_JARS)/.ready ## Test on a Kerberized HDFS and YARN of its own
	tests/servers/on-loopback $(CLUSTER) --kerberos --state .cache/hadoop/test-cluster \
		run $(BIN)/pytest --no-skips tests/servers/cluster
