import type { Tree } from '../../files/tree.js'
import type { Misplaced } from '../../workload.js'
import type { Pod } from './pod.js'

type Level = 'pod' | 'container' | 'lifecycle' | 'elsewhere'

const HOMES = [
  { name: 'terminationGracePeriodSeconds', level: 'pod', under: '' },
  { name: 'lifecycle', level: 'container', under: 'containers[].' },
  { name: 'preStop', level: 'lifecycle', under: 'containers[].lifecycle.' },
  { name: 'stopSignal', level: 'lifecycle', under: 'containers[].lifecycle.' },
] as const
const SETTINGS = new Map(HOMES.map((home) => [plain(home.name), home]))

function plain(key: string): string {
  return key
    .toLowerCase()
    .replace(/[-_]/g, '')
    .replace(/(periods?)seconds?$/, 'period')
}

export function misplacedIn({ source, path, metadata, spec, containers, nativeSidecars }: Pod): Misplaced[] {
  const above = [...path, 'spec'].map((_, depth) => source.body.get(...path.slice(0, depth)))
  // OpenKruise has a `lifecycle` of its own, with other hooks, beside the template.
  const holdsOurs = (value: Tree) => value.entries().some(([key]) => SETTINGS.has(plain(key)))
  const check = (map: Tree, level: Level): Misplaced[] =>
    map.entries().flatMap(([key, value]) => {
      const home = SETTINGS.get(plain(key))
      if (!home || !value.exists || (home.level === level && home.name === key)) return []
      if (home.name === 'lifecycle' && !holdsOurs(value)) return []
      return { key, at: value.at, belongs: `${[...path, 'spec'].join('.')}.${home.under}${home.name}` }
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
