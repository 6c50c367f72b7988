// Renders each Helm chart from a temporary copy (copy.ts, render.ts), and points every rendered value back at the
// template or values file that it came from (sources.ts, trace.ts).

import { availableParallelism } from 'node:os'
import { join } from 'node:path'
import { LameduckError } from '../../../common/errors.js'
import { groupBy } from '../../collections.js'
import { parseDocuments } from '../../files/documents.js'
import { quotePath, type Repository, STDIN } from '../../files/repository.js'
import type { Tree } from '../../files/tree.js'
import { type Chart, Charts, readValues, type ValuesFile } from './charts.js'
import { ChartError, copyChart, describeMissing } from './copy.js'
import { findHelm, MAX_RENDER_MS, render } from './render.js'
import { sectionOf, templateFinder } from './sources.js'
import { createTempFolder } from './temp-folder.js'
import { traceDocument } from './trace.js'

const MAX_PARALLEL_CHARTS = 8

export interface HelmOptions {
  /**
   * The paths of values files, from `cwd`. They are applied together, as Helm does, in place of the values files beside
   * a chart.
   */
  readonly values?: readonly string[] | undefined
  readonly cwd?: string
  readonly timeoutMs?: number
}

/** The objects that one chart deploys with one set of values. They refer to no object of another release. */
export interface Release {
  /** The file that stands for the release: its values file, another file of its chart, or standard input. */
  readonly file: string
  readonly documents: readonly Tree[]
}

export interface HelmReading {
  readonly releases: readonly Release[]
  /** The targets that may be plain manifests. */
  readonly otherTargets: readonly string[]
}

/** Renders each chart that has a file among the targets. A chart that cannot be rendered is listed in `skipped`. */
export async function readCharts(repository: Repository, options: HelmOptions = {}): Promise<HelmReading> {
  const charts = new Charts(repository)
  const given = readValues(options, repository)
  const targetsByChart = groupBy(repository.targets, (path) => charts.ownerOf(path))
  const wanted = [...targetsByChart.keys()].filter((chart): chart is Chart => chart?.isLibrary === false)
  if (given.length > 0 && wanted.length === 0 && !repository.isTarget(STDIN)) {
    throw new LameduckError('LAMEDUCK_NO_SUCH_PATH', '--values is for a Helm chart, and these paths hold none.')
  }
  const context = { repository, charts, given, timeoutMs: options.timeoutMs ?? MAX_RENDER_MS }
  const results = new Map<Chart, ChartOutcome>()
  const queue = wanted.values()
  await Promise.all(
    Array.from({ length: Math.min(availableParallelism(), MAX_PARALLEL_CHARTS) }, async () => {
      for (const chart of queue) results.set(chart, await renderChart(chart, targetsByChart.get(chart) ?? [], context))
    }),
  )
  // The report's order must not depend on which chart finished first.
  const outcomes = wanted.flatMap((chart) => results.get(chart) ?? [])
  for (const { file, reason } of outcomes.flatMap(({ problems }) => problems)) {
    repository.skip({ kind: 'template', file, line: 1, reason })
  }
  for (const file of given.length > 0 ? [] : charts.unclaimedValues.filter((path) => repository.isTarget(path))) {
    const reason = `its name does not show which chart it is for, or whether it is used alone. Check it with: lameduck check CHART --values ${quotePath(file)}`
    repository.skip({ kind: 'template', file, line: 1, reason })
  }
  // A template with no action in it is a plain manifest, which needs no Helm.
  const plain = wanted
    .filter((chart) => results.get(chart)?.releases.length === 0)
    .flatMap((chart) => targetsByChart.get(chart) ?? [])
    .filter((path) => /(^|\/)templates\//.test(path) && !repository.mayMention(path, '{{'))
  return {
    releases: outcomes.flatMap(({ releases }) => releases),
    otherTargets: [...(targetsByChart.get(undefined) ?? []), ...plain],
  }
}

interface RenderContext {
  readonly repository: Repository
  readonly charts: Charts
  readonly given: readonly ValuesFile[]
  readonly timeoutMs: number
}

interface ChartOutcome {
  readonly releases: Release[]
  readonly problems: { readonly file: string; readonly reason: string }[]
}

async function renderChart(chart: Chart, targets: readonly string[], context: RenderContext): Promise<ChartOutcome> {
  const { repository, charts, given, timeoutMs } = context
  const outcome: ChartOutcome = { releases: [], problems: [] }
  const fail = (file: string, cause: string, values: readonly ValuesFile[]) => {
    const command = [
      'helm template',
      quotePath(chart.folder),
      ...values.map((each) => `--values ${quotePath(each.file)}`),
    ]
    const reason = `the chart was not rendered: ${cause}. Check it with: ${command.join(' ')} | lameduck check -`
    outcome.problems.push({ file, reason })
  }
  const helm = findHelm()
  if (!helm) {
    fail(chart.file, 'there is no helm on PATH', given)
    return outcome
  }
  const others = given.length > 0 ? [] : charts.otherValues(chart).filter(({ file }) => targets.includes(file))
  // If the user named only a values file, the chart is not also rendered with its defaults.
  const own = targets.find((path) => !others.some(({ file }) => file === path))
  const variants = [
    ...others.map((each) => ({ file: each.file, values: [each] })),
    ...(own === undefined ? [] : [{ file: own, values: given }]),
  ]
  const temp = createTempFolder()
  try {
    const { missing, hasArchives } = copyChart(chart, charts, repository.root, join(temp.folder, 'chart'))
    const lacks = describeMissing(missing)
    for (const { file, values } of variants) {
      const result = await render({ helm, temp, chartName: chart.name, hasArchives, values, timeoutMs })
      if (result.problem === undefined) {
        outcome.releases.push({ file, documents: documentsOf(result.output, chart, values, context, outcome) })
        continue
      }
      if (result.cannotStart && outcome.releases.length === 0) throw new ChartError(result.problem)
      // Defaults that lack a required value are never deployed alone.
      if (file === own && result.needsValues && outcome.releases.length > 0) continue
      fail(
        file === own ? chart.file : file,
        missing.length > 0 ? `${result.problem}; ${lacks}` : result.problem,
        values,
      )
    }
    if (missing.length > 0 && outcome.releases.length > 0) {
      outcome.problems.push({ file: chart.file, reason: `a part of the chart was not rendered: ${lacks}` })
    }
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException
    if (!(error instanceof ChartError) && code === undefined) throw error
    fail(chart.file, error instanceof ChartError ? error.message : `a file cannot be used (${code})`, given)
  } finally {
    temp.remove()
  }
  return outcome
}

function documentsOf(
  output: string,
  chart: Chart,
  values: readonly ValuesFile[],
  { charts, repository }: RenderContext,
  { problems }: ChartOutcome,
): Tree[] {
  const { items, skipped } = parseDocuments(output, { file: chart.file, line: 1 })
  if (skipped.length > 0) problems.push({ file: chart.file, reason: "a document of Helm's output cannot be read" })
  const find = templateFinder(chart, [...values.toReversed(), charts.defaultValues(chart)], charts, repository)
  const outputLines = output.split('\n')
  return items.map((document) => {
    const { source, lines, hasIgnoreComment } = sectionOf(document, outputLines)
    const template = source === undefined ? undefined : find(source)
    // A packed dependency has no file to point at.
    if (!template) return document.relocate(() => ({ file: chart.file, line: 1 }))
    // An ignore comment in a template covers only findings that point at the template.
    return traceDocument(document, lines, hasIgnoreComment ? { ...template, values: [] } : template)
  })
}
