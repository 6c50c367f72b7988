import { type Repository, STDIN } from '../../files/repository.js'
import type { Tree } from '../../files/tree.js'
import { Charts, readValues } from './charts.js'
import type { HelmOptions, Release } from './index.js'
import { sectionOf, templateFinder } from './sources.js'
import { traceDocument } from './trace.js'

/**
 * Separates piped output of `helm template` from the other manifests, and points it at the chart's files. A document is
 * left unchanged unless exactly one chart in the repository has the template that its `# Source:` line names.
 */
export function tracePiped(
  manifests: readonly Tree[],
  repository: Repository,
  options: HelmOptions,
): { piped: Release; documents: Tree[] } {
  const output = repository.read(STDIN, /^# Source: /m)?.split('\n')
  if (!output) return { piped: { file: STDIN, documents: [] }, documents: [...manifests] }
  const charts = new Charts(repository)
  const given = readValues(options, repository).toReversed()
  const finders = charts.all
    .filter(({ isNested }) => !isNested)
    .map((chart) => {
      // The output does not say which values made it, so any file that holds the rendered value may be named.
      const values = [...given, charts.defaultValues(chart), ...(given.length > 0 ? [] : charts.otherValues(chart))]
      return { name: chart.name, find: templateFinder(chart, values, charts, repository) }
    })

  function trace(document: Tree, text: readonly string[]): Tree | undefined {
    const { source = '', lines, hasIgnoreComment } = sectionOf(document, text)
    const [template, runnerUp] = finders.flatMap(
      ({ name, find }) => (source.startsWith(`${name}/`) && find(source)) || [],
    )
    // An ignore comment applies to the lines below it in the output, so a document that has one keeps its place in the
    // output.
    return template && !runnerUp && !hasIgnoreComment ? traceDocument(document, lines, template) : undefined
  }

  const traced = manifests.map((document) => (document.at.file === STDIN ? trace(document, output) : undefined))
  return {
    piped: { file: STDIN, documents: traced.flatMap((document) => document ?? []) },
    documents: manifests.filter((_, index) => !traced[index]),
  }
}
