apiVersion: 1
providers:
  - name: lorafleet
    type: file
    folder: lorafleet
    options: {path: /etc/grafana/dashboards}
