import { copyFileSync, existsSync, mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs'
import { join, posix } from 'node:path'
import { isSeq, parseDocument } from 'yaml'
import { decodeText } from '../../files/repository.js'
import type { Chart, Charts } from './charts.js'

const MAX_CHART_BYTES = 64 * 1024 * 1024
const MAX_CHART_FILES = 20_000
/**
 * A schema is left out because Helm follows the URLs in it. The other names are never a part of a chart, and can be
 * huge.
 */
const LEFT_OUT = /^(values\.schema\.json|\.git|node_modules|\.terraform)$/i
/** A chart would render without these files, but not as it is deployed. */
const AFFECTS_OUTPUT = /(^|\/)(templates(\/|$)|values\.yaml$)/
const SHUTDOWN_SETTING = /grace|lifecycle|preStop|sleep|shutdown|drain/i

/** The error's message says why a chart is skipped, and quotes no file. */
export class ChartError extends Error {}

export interface ChartCopy {
  /**
   * The names of the dependencies that are not in the repository. They are removed from the copy's list of
   * dependencies.
   */
  readonly missing: string[]
  /** The copy holds a packed chart, and so perhaps a schema that could not be left out. */
  hasArchives: boolean
}

/** Copies a chart and its `file://` dependencies to the folder `target`, with no schema file and no link. */
export function copyChart(top: Chart, charts: Charts, root: string, target: string): ChartCopy {
  const result: ChartCopy = { missing: [], hasArchives: false }
  let bytes = 0
  let files = 0

  function copyFolder(from: string, to: string, inside: string): void {
    mkdirSync(join(to, inside), { recursive: true })
    for (const entry of readdirSync(join(root, from, inside), { withFileTypes: true })) {
      const path = posix.join(inside, entry.name)
      if (LEFT_OUT.test(entry.name)) continue
      if (entry.isDirectory()) copyFolder(from, to, path)
      else if (entry.isFile()) {
        bytes += statSync(join(root, from, path)).size
        if (bytes > MAX_CHART_BYTES || ++files > MAX_CHART_FILES) {
          throw new ChartError(`it has over ${MAX_CHART_FILES} files or ${MAX_CHART_BYTES / 2 ** 20} MiB`)
        }
        result.hasArchives ||= entry.name.endsWith('.tgz')
        copyFileSync(join(root, from, path), join(to, path))
      } else if (AFFECTS_OUTPUT.test(path)) {
        throw new ChartError(`${posix.join(from, path)} is a link, and links are not followed`)
      }
    }
  }

  function addDependencies(chart: Chart, to: string, parents: readonly Chart[]): void {
    const inside = join(to, 'charts')
    const archives = existsSync(inside) ? readdirSync(inside).filter((name) => name.endsWith('.tgz')) : []
    const added = new Set<Chart>()
    const present = chart.dependencies.map(({ name, alias }, index) => {
      if (archives.some((file) => file.startsWith(name) && /^(-v?\d.*)?\.tgz$/.test(file.slice(name.length))))
        return true
      const source = charts.subchart(chart, alias ?? name)
      if (!source || parents.includes(source)) {
        const isUnpacked = /^\w[\w.-]*$/.test(name) && existsSync(join(inside, name, 'Chart.yaml'))
        if (!isUnpacked) result.missing.push(name)
        return isUnpacked
      }
      if (posix.dirname(source.folder) !== posix.join(chart.folder, 'charts') && !added.has(source)) {
        added.add(source)
        const folder = join(inside, `lameduck-dependency-${index}`)
        copyFolder(source.folder, folder, '.')
        addDependencies(source, folder, [...parents, source])
      }
      return true
    })
    const lacking = chart.dependencies.filter((_, index) => !present[index])
    const needed = lacking.find(({ name, alias, exportsValues }) => exportsValues || setsShutdown(to, alias ?? name))
    if (needed) throw new ChartError(`${describeMissing([needed.name])}, and takes values from it`)
    keepDependencies(join(to, chart.dependencyList), present)
  }

  copyFolder(top.folder, target, '.')
  addDependencies(top, target, [top])
  return result
}

export function describeMissing(names: readonly string[]): string {
  return `it depends on ${names.join(', ')}, which \`helm dependency build\` fetches`
}

/** Whether a template takes a shutdown setting from the values of the dependency `key`, whose defaults are unknown. */
function setsShutdown(chartFolder: string, key: string): boolean {
  const templates = join(chartFolder, 'templates')
  if (!existsSync(templates)) return false
  return readdirSync(templates, { recursive: true, encoding: 'utf8' })
    .map((path) => join(templates, path))
    .filter((path) => statSync(path).isFile())
    .flatMap((path) => readFileSync(path, 'utf8').split('\n'))
    .some((line) => line.includes(`.Values.${key}.`) && SHUTDOWN_SETTING.test(line))
}

/** Helm refuses a chart that lacks a dependency, even if the chart's own templates do not need it. */
function keepDependencies(file: string, present: readonly boolean[]): void {
  if (present.every(Boolean)) return
  const metadata = parseDocument(decodeText(readFileSync(file)), { uniqueKeys: false })
  const dependencies = metadata.get('dependencies')
  if (metadata.errors.length > 0 || !isSeq(dependencies)) return
  dependencies.items = dependencies.items.filter((_, index) => present[index])
  writeFileSync(file, metadata.toString({ verifyAliasOrder: false }))
}
