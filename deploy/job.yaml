# Four shards as an Indexed Job. The claim must be ReadWriteMany, and the cluster must have room for all four at once.
# Afterwards, from any pod with the claim: paribench merge /runs/load-test --out /runs/load-test/merged
apiVersion: batch/v1
kind: Job
metadata:
  name: paribench
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # A run folder is never overwritten, so a shard that died is resumed rather than restarted.
  backoffLimitPerIndex: 0
  template:
    spec:
      restartPolicy: Never
      securityContext:
        fsGroup: 1000
      containers:
        - name: paribench
          image: paribench:0.1.0
          args:
            - run
            - --backend=vllm=http://vllm:8000
            - --task=random
            - --concurrency=1024
            - --shard=auto
            - --out=/runs/load-test
          env:
            # Kubernetes tells a pod its index, but not the count. Keep this equal to `completions`.
            - name: JOB_COMPLETIONS
              value: "4"
          resources:
            requests:
              cpu: "2"
              memory: 1Gi
          volumeMounts:
            - name: runs
              mountPath: /runs
      volumes:
        - name: runs
          persistentVolumeClaim:
            claimName: paribench-runs
