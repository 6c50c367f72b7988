import type { Tree } from '../../files/tree.js'
import type { Probe } from '../../workload.js'

export function probeOf(container: Tree, key: 'readinessProbe' | 'livenessProbe'): Probe | undefined {
  const probe = container.get(key)
  if (!probe.exists) return undefined
  const type = ['httpGet', 'tcpSocket', 'grpc', 'exec'].find((name) => probe.get(name).exists)
  if (!type) return { at: probe.at, identity: key, path: undefined }
  const check = probe.get(type)
  const text = (field: string) => check.get(field).text
  const declared = container
    .get('ports')
    .items()
    .find((port) => port.get('name').exists && port.get('name').text === text('port'))
  const path = type === 'httpGet' ? (text('path') ?? '').replace(/^\/?/, '/') : undefined
  const port = declared?.get('containerPort').text ?? text('port')
  const identity = JSON.stringify([
    type,
    port,
    path,
    text('scheme') ?? 'HTTP',
    text('host'),
    text('service') ?? '',
    check
      .get('command')
      .items()
      .map((word) => word.text),
    check
      .get('httpHeaders')
      .items()
      .map((header) => [header.get('name').text, header.get('value').text]),
  ])
  const grpcService = type === 'grpc' ? (text('service') ?? '') : undefined
  return { at: probe.at, identity, path, grpcService, port: Number(port) || undefined }
}

export function portsOf(container: Tree): number[] {
  const ports = container.get('ports').items()
  const overTcp = ports.filter((port) => (port.get('protocol').text ?? 'TCP') === 'TCP')
  return overTcp.map((port) => Number(port.get('containerPort').text)).filter((port) => port > 0)
}
