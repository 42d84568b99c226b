apiVersion: 1
providers:
  - name: spanscore
    type: file
    options: {path: /etc/dashboards}
