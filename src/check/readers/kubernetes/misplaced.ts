import type { Tree } from '../../files/tree.js'
import type { Misplaced } from '../../workload.js'
import type { Pod } from './pod.js'

type ManifestLevel = 'pod' | 'container' | 'lifecycle' | 'elsewhere'

const PROPER_PLACES = [
  { name: 'terminationGracePeriodSeconds', level: 'pod', under: '' },
  { name: 'lifecycle', level: 'container', under: 'containers[].' },
  { name: 'preStop', level: 'lifecycle', under: 'containers[].lifecycle.' },
  { name: 'stopSignal', level: 'lifecycle', under: 'containers[].lifecycle.' },
] as const
const SETTINGS = new Map(PROPER_PLACES.map((proper) => [normalKey(proper.name), proper]))

function normalKey(key: string): string {
  return key
    .toLowerCase()
    .replace(/[-_]/g, '')
    .replace(/(periods?)seconds?$/, 'period')
}

export function misplacedIn({ source, path, metadata, spec, containers, nativeSidecars }: Pod): Misplaced[] {
  const above = [...path, 'spec'].map((_, depth) => source.body.get(...path.slice(0, depth)))
  // OpenKruise has a `lifecycle` of its own, with other hooks, beside the template.
  const hasShutdownKey = (value: Tree) => value.entries().some(([key]) => SETTINGS.has(normalKey(key)))
  const check = (map: Tree, level: ManifestLevel): Misplaced[] =>
    map.entries().flatMap(([key, value]) => {
      const proper = SETTINGS.get(normalKey(key))
      if (!proper || !value.exists || (proper.level === level && proper.name === key)) return []
      if (proper.name === 'lifecycle' && !hasShutdownKey(value)) return []
      return { key, at: value.at, belongs: `${[...path, 'spec'].join('.')}.${proper.under}${proper.name}` }
    })
  return [
    ...[...above, metadata].flatMap((map) => check(map, 'elsewhere')),
    ...check(spec, 'pod'),
    ...[...containers, ...nativeSidecars].flatMap((container) => [
      ...check(container, 'container'),
      ...check(container.get('lifecycle'), 'lifecycle'),
      ...check(container.get('lifecycle', 'preStop'), 'elsewhere'),
    ]),
  ]
}
