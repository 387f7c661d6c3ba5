# Run it when gpuforest-train is complete. It needs neither the table nor a GPU.
apiVersion: batch/v1
kind: Job
metadata:
  name: gpuforest-merge
spec:
  backoffLimit: 3
  podFailurePolicy:
    rules:
      - action: FailJob
        onExitCodes:
          containerName: merge
          operator: In
          values: [2]
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: gpuforest
      securityContext:
        runAsNonRoot: true
      containers:
        - name: merge
          image: registry.example.com/gpuforest:cpu
          args: [merge, --config, "s3://my-bucket/job/job.toml"]
          resources:
            limits:
              memory: 16Gi
