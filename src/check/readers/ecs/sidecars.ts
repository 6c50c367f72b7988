import { byDefault, type Fact, stated, unknown } from '../../fact.js'
import type { Tree } from '../../files/tree.js'
import type { Sidecar } from '../../workload.js'

/**
 * The app's outgoing traffic or logs pass through these proxies. A proxy in front of the app, such as nginx, is right
 * to stop first.
 */
const OUTBOUND_PROXY =
  /^((aws-)?appmesh-envoy|envoy|pgbouncer|proxysql|cloud-?sql-proxy|gce-proxy|(aws-for-)?fluent-?(bit|d))$/
const AGENTS = /datadog[/-]agent|xray-daemon|otel-collector|opentelemetry-collector|cloudwatch-agent|newrelic\/nri-ecs/

export function isSidecar(definition: Tree): boolean {
  return (
    isOutboundProxy(definition) ||
    AGENTS.test(`${definition.getAnyCase('image').text} ${definition.getAnyCase('name').text}`)
  )
}

/** ECS stops containers in the reverse of their start order, and all at once where no order is given. */
export function sidecarsOf(definitions: readonly Tree[]): (app: Tree) => Sidecar[] {
  const byName = new Map(definitions.map((definition) => [definition.getAnyCase('name').text, definition]))
  const proxies = definitions.filter(isOutboundProxy)

  function lasts(proxy: Tree, app: Tree): Fact<number> {
    const fireLens = proxy.getAnyCase('firelensConfiguration')
    if (fireLens.isMap) return stated(Number.POSITIVE_INFINITY, fireLens.at)
    const reached = new Set([app])
    let unresolved: Tree | undefined
    for (const definition of reached) {
      for (const dependency of dependenciesOf(definition)) {
        const next = dependency.text === undefined ? undefined : byName.get(dependency.text.split(':')[0])
        if (next === proxy) return stated(Number.POSITIVE_INFINITY, dependency.at)
        if (next) reached.add(next)
        else unresolved ??= dependency
      }
    }
    if (unresolved) return unknown('the order of the containers cannot be resolved', unresolved.at)
    return byDefault(0, 'ECS stops it at once, since the app does not depend on it')
  }

  return (app) =>
    proxies
      .filter((proxy) => proxy !== app)
      .map((proxy) => {
        const name = proxy.getAnyCase('name').text ?? 'sidecar'
        const fix = `Add ${name} to the app container's dependsOn, with the condition START, so that ECS stops it after the app.`
        return { name, at: proxy.at, lasts: lasts(proxy, app), fix }
      })
}

function isOutboundProxy(definition: Tree): boolean {
  const image = definition.getAnyCase('image').text?.split('/').at(-1)?.split(/[:@]/)[0]
  return (
    OUTBOUND_PROXY.test(image ?? definition.getAnyCase('name').text ?? '') ||
    definition.getAnyCase('firelensConfiguration').isMap
  )
}

/** The ECS agent orders containers by `links` and `volumesFrom` as well as by `dependsOn`. */
function dependenciesOf(definition: Tree): Tree[] {
  const namesIn = (list: Tree, ...key: string[]) =>
    list.open ? [list] : list.items().map((each) => each.getAnyCase(...key))
  return [
    ...namesIn(definition.getAnyCase('dependsOn'), 'containerName'),
    ...namesIn(definition.getAnyCase('volumesFrom'), 'sourceContainer'),
    ...namesIn(definition.getAnyCase('links')),
  ]
}
