# Never applied to a cluster. See ../kubernetes.md.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: flowers
spec:
  predictor:
    serviceAccountName: flowers  # Its secret lets KServe read the bucket.
    containers:
      - name: kserve-container
        image: registry.example.org/imagepipeline-serve:0.2.0
        args: [/mnt/models, --name=flowers]  # As metadata.name, which KServe puts in its URLs.
        env:
          - name: STORAGE_URI  # KServe copies this exported folder to /mnt/models.
            value: s3://my-bucket/exports/flowers/3
        ports:
          - containerPort: 8080
            protocol: TCP
        readinessProbe:
          httpGet: {path: /health, port: 8080}
        resources:  # KServe's default of 2 GiB is less than clients can make the server use.
          requests: {cpu: "2", memory: 4Gi}
          limits: {cpu: "2", memory: 4Gi}
