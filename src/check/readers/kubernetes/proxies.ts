import { posix } from 'node:path'
import { SHELL } from '../../../programs/launchers.js'
import { byDefault, type Fact, stated, unknown } from '../../fact.js'
import type { Tree } from '../../files/tree.js'
import type { Sidecar, WorkloadContainer } from '../../workload.js'
import { goDuration } from '../durations.js'

const DATABASE_PROXY = /^(cloud-?sql-proxy|gce-proxy|alloydb-auth-proxy|pgbouncer|proxysql|pgcat)$/
const FRONT_PROXY = /^(envoy(-alpine|-distroless)?|aws-appmesh-envoy|oauth2?-proxy|kube-rbac-proxy|ghostunnel)$/
const MESH_PROXY = /^(istio-proxy|linkerd-proxy)$/
const HELPER =
  /exporter|reloader|fluent-?(d|bit)|filebeat|promtail|git-sync|(otel|opentelemetry)-collector|(jaeger|datadog|vault|cloudwatch)-agent|xray-daemon|^daprd$/
const DELAY_FLAGS = ['min-sigterm-delay', 'max-sigterm-delay', 'term_timeout']

/** Returns the last part of the image's name, and the container's own name. */
function namesOf(container: Tree): string[] {
  const image = posix.basename(container.get('image').text ?? '').replace(/[:@].*/s, '')
  return [image, container.get('name').text ?? '']
}

export function proxyOf(container: Tree): { name: string; inFront: boolean } | undefined {
  const name = namesOf(container).find((each) =>
    [DATABASE_PROXY, FRONT_PROXY, MESH_PROXY].some((kind) => kind.test(each)),
  )
  return name === undefined ? undefined : { name, inFront: FRONT_PROXY.test(name) }
}

/** Whether the container is a proxy or an agent that supports the app, and is not the app itself. */
export function isAuxiliary(container: Tree): boolean {
  return proxyOf(container) !== undefined || namesOf(container).some((name) => HELPER.test(name))
}

export function nativeSidecar({ name, at }: Pick<WorkloadContainer, 'name' | 'at'>): Sidecar {
  return {
    name,
    at,
    lasts: stated(Number.POSITIVE_INFINITY, at),
    fix: 'Nothing: a native sidecar stops after the app.',
  }
}

/** Describes a proxy that is an ordinary container, and so is signalled when its own preStop hook ends. */
export function ordinarySidecar(container: WorkloadContainer, delay: Fact<number>): Sidecar {
  const { name, at, preStop } = container
  const fix = `Move ${name} to initContainers with restartPolicy: Always, so that Kubernetes stops it after the app.`
  if (!preStop || delay.how === 'unknown') return { name, at, fix, lasts: delay }
  return { name, at, fix, lasts: preStop.how === 'stated' ? stated(preStop.value + delay.value, preStop.at) : preStop }
}

/** Returns how long a proxy keeps working after its signal. */
export function delayOf(proxy: string, { at, image, entrypoint, args, env }: WorkloadContainer): Fact<number> {
  const words = [...(entrypoint?.value ?? []), ...(args?.value ?? [])]
  if (SHELL.test(posix.basename(words[0] ?? '')) || entrypoint?.how === 'unknown' || args?.how === 'unknown') {
    return unknown('its command may delay the signal', at)
  }
  if (proxy === 'pgbouncer') {
    const minor = Number(/:v?1\.(\d+)/.exec(image ?? '')?.[1])
    if (!(minor < 23)) return unknown('from 1.23, PgBouncer waits for its clients', at)
  }
  const delays = DELAY_FLAGS.flatMap((flag) => {
    const index = words.findIndex((word) => word.replace(/^--?|=.*/gs, '') === flag)
    const given = words[index]?.split('=')[1] ?? words[index + 1] ?? ''
    const variable = `_PROXY_${flag.toUpperCase().replaceAll('-', '_')}`
    const fact =
      index === -1
        ? (env.get(`CSQL${variable}`) ?? env.get(`ALLOYDB${variable}`))
        : stated(given, args?.at ?? entrypoint?.at ?? at)
    return fact ? goDuration(fact) : []
  })
  const longest =
    delays.find(({ how }) => how === 'unknown') ?? delays.toSorted((a, b) => (b.value ?? 0) - (a.value ?? 0))[0]
  return longest ?? byDefault(0, 'it stops on SIGTERM')
}
