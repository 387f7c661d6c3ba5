# Eight shards, each on one GPU. Needs Kubernetes 1.29 or later.
apiVersion: batch/v1
kind: Job
metadata:
  name: gpuforest-train
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  backoffLimitPerIndex: 5
  podFailurePolicy:
    rules:
      # A pre-empted or evicted pod resumes, and uses up no retry.
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
      # Bad input would fail again, in every shard.
      - action: FailJob
        onExitCodes:
          containerName: train
          operator: In
          values: [2]
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: gpuforest  # yours, with the right to use the bucket
      terminationGracePeriodSeconds: 120  # to save the trees that are finished
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: train
          image: registry.example.com/gpuforest:cuda
          args: [train, --config, "s3://my-bucket/job/job.toml", --shard, JOB_COMPLETION_INDEX/8]
          resources:
            requests:
              cpu: "4"
            limits:
              memory: 32Gi
              nvidia.com/gpu: "1"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: cache
              mountPath: /cache
            - name: scratch
              mountPath: /tmp
      volumes:
        - name: cache
          emptyDir: {}
        - name: scratch
          emptyDir: {}
