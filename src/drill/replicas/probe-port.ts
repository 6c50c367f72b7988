/** Where a service answers its probes, if not on its main port. */
export type ProbePort =
  /** Only a container can have a fixed port, since other replicas share this machine's ports. */
  | { readonly kind: 'fixed'; readonly port: number }
  | { readonly kind: 'offset'; readonly offset: number }
  /** The service reads the port from this variable, which the drill sets. */
  | { readonly kind: 'variable'; readonly name: string }

/**
 * Returns the local port that answers a replica's probes. The few ports after a replica's own are kept free for this.
 */
export function probePortOf(probePort: ProbePort | undefined, mainPort: number): number {
  if (!probePort) return mainPort
  return mainPort + (probePort.kind === 'offset' ? probePort.offset : 1)
}

export function probePortVariables(probePort: ProbePort | undefined, mainPort: number): Record<string, string> {
  return probePort?.kind === 'variable' ? { [probePort.name]: String(probePortOf(probePort, mainPort)) } : {}
}
