import { type Comment, type Pair, parseLines } from 'dot-properties'
import { type Fact, type SourcePlace, stated } from '../../fact.js'
import { parseDocuments } from '../../files/documents.js'
import type { Tree } from '../../files/tree.js'
import type { Skipped } from '../../result.js'
import type { ConfigFile } from '../../workload.js'

export interface Property {
  /** The key as it was written. */
  readonly key: string
  readonly text: Fact<string>
}

/** One of Spring's property sources. */
export interface PropertyLayer {
  /** The properties, by their `canonical` keys. A list of scalars is one property, joined with commas. */
  readonly properties: ReadonlyMap<string, Property>
  readonly isEnvironment?: boolean
  /** The source could not be parsed, so it may set anything. */
  readonly unreadable?: Skipped
  /** The place that names a source which is not in the repository, and so may set anything. */
  readonly unseen?: SourcePlace
}

/** Spring compares names by their letters and digits alone, so kebab, camel and underscore spellings are one. */
export function canonical(key: string): string {
  return key.toLowerCase().replace(/[^a-z\d.[\]]/g, '')
}

/** Returns a layer for each document in the file. Later layers win. */
export function layersIn({ name, text, at }: ConfigFile): PropertyLayer[] {
  // Maven fills in @name@ during the build. Until then the placeholder is not valid YAML.
  const file = { name, at, text: text.replace(/(?<![\w@])@([\w.-]+)@/g, (_, key) => `\${maven.${key}}`) }
  if (name.endsWith('.properties')) return propertiesLayers(file)
  const { items, skipped } = parseDocuments(file.text, at)
  return [
    ...items.map((item) => ({ properties: flatten(item, '', new Map()) })),
    ...skipped.map((unreadable) => ({ properties: new Map(), unreadable })),
  ]
}

function flatten(item: Tree, key: string, into: Map<string, Property>): Map<string, Property> {
  const list = item.items()
  const scalars = list.flatMap((each) => each.text ?? [])
  const text = scalars.length > 0 ? scalars.join(',') : item.text
  if (text !== undefined) into.set(canonical(key), { key, text: stated(text, item.at) })
  for (const [index, each] of list.entries()) if (each.isMap) flatten(each, `${key}[${index}]`, into)
  for (const [name, each] of item.entries()) flatten(each, key ? `${key}.${name}` : name, into)
  return into
}

function propertiesLayers({ text, at }: ConfigFile): PropertyLayer[] {
  let properties = new Map<string, Property>()
  const layers = [{ properties }]
  let line = at.line
  let counted = 0
  for (const node of parseLines(text, true)) {
    for (; counted < node.range[0]; counted++) if (text[counted] === '\n') line++
    if (node.type === 'PAIR') {
      const { key, value } = node as Pair
      properties.set(canonical(key), { key, text: stated(value, { file: at.file, line }) })
    } else if (node.type === 'COMMENT' && /^[#!]---\s*$/.test((node as Comment).comment)) {
      properties = new Map()
      layers.push({ properties })
    }
  }
  return layers
}
