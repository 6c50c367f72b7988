import { byDefault, type Fact, stated, unknown } from '../../fact.js'
import type { Value } from '../../files/value.js'
import type { Sidecar } from '../../workload.js'

/** The app sends through these. A proxy in front of it, such as nginx, is right to stop first. */
const CARRIERS =
  /^((aws-)?appmesh-envoy|envoy|pgbouncer|proxysql|cloud-?sql-proxy|gce-proxy|(aws-for-)?fluent-?(bit|d))$/
const AGENTS = /datadog[/-]agent|xray-daemon|otel-collector|opentelemetry-collector|cloudwatch-agent|newrelic\/nri-ecs/

export function isSidecar(definition: Value): boolean {
  return isCarrier(definition) || AGENTS.test(`${definition.get('image').text} ${definition.get('name').text}`)
}

/** ECS stops containers in the reverse of the order in which they start, and all at once where there is none. */
export function sidecarsOf(definitions: readonly Value[]): (app: Value) => Sidecar[] {
  const byName = new Map(definitions.map((definition) => [definition.get('name').text, definition]))
  const carriers = definitions.filter(isCarrier)

  function lasts(carrier: Value, app: Value): Fact<number> {
    const fireLens = carrier.get('firelensConfiguration')
    if (fireLens.content.map) return stated(Number.POSITIVE_INFINITY, fireLens.at)
    const reached = new Set([app])
    let unresolved: Value | undefined
    for (const definition of reached) {
      for (const dependency of dependenciesOf(definition)) {
        const next = dependency.text === undefined ? undefined : byName.get(dependency.text.split(':')[0])
        if (next === carrier) return stated(Number.POSITIVE_INFINITY, dependency.at)
        if (next) reached.add(next)
        else unresolved ??= dependency
      }
    }
    if (unresolved) return unknown('the order of the containers cannot be resolved', unresolved.at)
    return byDefault(0, 'ECS stops it at once, since the app does not depend on it')
  }

  return (app) =>
    carriers
      .filter((carrier) => carrier !== app)
      .map((carrier) => {
        const name = carrier.get('name').text ?? 'sidecar'
        const fix = `Add ${name} to the app container's dependsOn, with the condition START, so that ECS stops it after the app.`
        return { name, at: carrier.at, lasts: lasts(carrier, app), fix }
      })
}

function isCarrier(definition: Value): boolean {
  const image = definition.get('image').text?.split('/').at(-1)?.split(/[:@]/)[0]
  return (
    CARRIERS.test(image ?? definition.get('name').text ?? '') ||
    Boolean(definition.get('firelensConfiguration').content.map)
  )
}

/** The agent orders linked containers, and those that share volumes, as it does those in `dependsOn`. */
function dependenciesOf(definition: Value): Value[] {
  const namesIn = (list: Value, ...key: string[]) => (list.open ? [list] : list.items().map((each) => each.get(...key)))
  return [
    ...namesIn(definition.get('dependsOn'), 'containerName'),
    ...namesIn(definition.get('volumesFrom'), 'sourceContainer'),
    ...namesIn(definition.get('links')),
  ]
}
