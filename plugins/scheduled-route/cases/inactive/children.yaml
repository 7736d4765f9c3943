apiVersion: batch/v1
kind: CronJob
metadata:
  name: line-7
status: {lastScheduleTime: "2025-12-31T03:00:00Z"}
