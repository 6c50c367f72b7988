import { posix } from 'node:path'
import type { Repository } from '../../files/repository.js'
import type { Tree } from '../../files/tree.js'
import { type Chart, type Charts, firstDocumentOf, type ValuesFile } from './charts.js'
import type { Template } from './trace.js'

/** A document of Helm's output. */
export interface Section {
  /** The path in the document's `# Source:` line, as in `shop/charts/worker/templates/deployment.yaml`. */
  readonly source: string | undefined
  /** The document's lines, from its first key to its end. */
  readonly lines: readonly string[]
  readonly hasIgnoreComment: boolean
}

export function sectionOf(document: Tree, output: readonly string[]): Section {
  const first = document.at.line - 1
  let start = first
  let end = first + 1
  while (start > 0 && !output[start]?.startsWith('---')) start--
  while (end < output.length && !output[end]?.startsWith('---')) end++
  const comment = output.slice(start, first).find((line) => line.startsWith('# Source: '))
  return {
    source: comment?.slice('# Source: '.length).trim(),
    lines: output.slice(first, end),
    hasIgnoreComment: output.slice(start, end).some((line) => /lameduck-ignore/i.test(line)),
  }
}

/**
 * Returns a function that finds the template which a `# Source:` line names. `values` lists the overriding file first.
 */
export function templateFinder(top: Chart, values: readonly ValuesFile[], charts: Charts, repository: Repository) {
  const parse = (files: readonly ValuesFile[]) => files.flatMap((file) => firstDocumentOf(file) ?? [])

  function find(chart: Chart, path: string, layers: readonly Tree[]): Template | undefined {
    const [, name, rest] = /^charts\/([^/]+)\/(.+)$/.exec(path) ?? []
    if (name === undefined || rest === undefined) {
      const file = posix.join(chart.folder, path)
      const text = repository.read(file)
      return text === undefined ? undefined : { file, lines: text.split('\n'), values: layers }
    }
    const subchart = charts.subchart(chart, name)
    const inherited = layers.map((layer) => layer.get(name))
    return subchart && find(subchart, rest, [...inherited, ...parse([charts.defaultValues(subchart)])])
  }

  const layers = parse(values)
  return (source: string): Template | undefined => find(top, source.slice(source.indexOf('/') + 1), layers)
}
