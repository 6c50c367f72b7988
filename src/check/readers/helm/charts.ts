import { readFileSync } from 'node:fs'
import { posix, relative, resolve, sep } from 'node:path'
import { LameduckError } from '../../../common/errors.js'
import { groupBy } from '../../collections.js'
import { parseDocuments } from '../../files/documents.js'
import type { Input } from '../../files/open.js'
import { decodeText, foldersUpFrom, type Repository } from '../../files/repository.js'
import type { Tree } from '../../files/tree.js'

export interface Chart {
  readonly name: string
  readonly folder: string
  /** The path of the chart's Chart.yaml. */
  readonly file: string
  readonly isLibrary: boolean
  /**
   * The chart lies in the `charts` or `templates` folder of another chart, and is rendered only as a part of that
   * chart.
   */
  readonly isNested: boolean
  readonly dependencies: readonly Dependency[]
  /** The file in the chart's folder that lists the dependencies. Charts made for Helm 2 have a requirements.yaml. */
  readonly dependencyList: 'Chart.yaml' | 'requirements.yaml'
}

interface Dependency {
  readonly name: string
  readonly alias: string | undefined
  /** The folder that a `file://` repository names. */
  readonly folder: string | undefined
  /** The parent chart imports some of this dependency's values. */
  readonly exportsValues: boolean
}

export interface ValuesFile {
  readonly file: string
  readonly text: string
}

const OTHER_VALUES = /^(values[._-][^/]+|[^/]+[._-]values|values\/[^/]+)\.ya?ml$/
const OWN_FILE = /^((templates|charts|crds)\/|(Chart|values|requirements)\.yaml$)/
const ENVIRONMENT = /^(prod|production|live|pre-?prod|stag(e|ing)|uat|qa|test|demo|sandbox|dev|development|local)$/

/** The Helm charts of a repository, and the files that belong to each. */
export class Charts {
  readonly #byFolder = new Map<string, Chart>()
  readonly #repository: Repository
  /** Maps each values file in the folder above a chart to its chart, if the names show which chart that is. */
  readonly #above = new Map<string, Chart | undefined>()

  constructor(repository: Repository) {
    this.#repository = repository
    const files = repository.paths.filter((path) => posix.basename(path) === 'Chart.yaml')
    for (const file of files.toSorted((a, b) => a.length - b.length)) {
      const folder = posix.dirname(file)
      const metadata = firstDocumentOf({ file, text: repository.read(file) ?? '' })
      const requirements = posix.join(folder, 'requirements.yaml')
      const hasRequirements = repository.has(requirements)
      const list = hasRequirements ? firstDocumentOf(this.#read(requirements)) : metadata
      this.#byFolder.set(folder, {
        name: metadata?.get('name').text ?? posix.basename(folder),
        folder,
        file,
        isLibrary: metadata?.get('type').text === 'library',
        isNested: this.ownerOf(file) !== undefined,
        dependencies: (list?.get('dependencies').items() ?? []).map((each) => dependencyOf(each, folder)),
        dependencyList: hasRequirements ? 'requirements.yaml' : 'Chart.yaml',
      })
    }
    this.#findValuesAbove()
  }

  get all(): Chart[] {
    return [...this.#byFolder.values()]
  }

  /**
   * Returns the outermost chart that has this file as a template, a values file or another part that only Helm reads.
   */
  ownerOf(path: string): Chart | undefined {
    if (this.#byFolder.size === 0) return undefined
    const enclosing = foldersUpFrom(posix.dirname(path)).flatMap((folder) => this.#byFolder.get(folder) ?? [])
    const isPart = (chart: Chart) => OWN_FILE.test(pathIn(chart, path)) || OTHER_VALUES.test(pathIn(chart, path))
    return enclosing.findLast(isPart) ?? this.#above.get(path)
  }

  /** The values files above a chart that may be for another chart, or one layer of several. */
  get unclaimedValues(): string[] {
    return [...this.#above].filter(([, chart]) => !chart).map(([path]) => path)
  }

  /** Finds a dependency by its name or alias, if its source is in the repository. */
  subchart(parent: Chart, nameOrAlias: string): Chart | undefined {
    const dependency = parent.dependencies.find(({ name, alias }) => (alias ?? name) === nameOrAlias)
    const name = dependency?.name ?? nameOrAlias
    const inside = posix.join(parent.folder, 'charts')
    const unpacked = this.all.find((chart) => chart.name === name && posix.dirname(chart.folder) === inside)
    return unpacked ?? (dependency?.folder === undefined ? undefined : this.#byFolder.get(dependency.folder))
  }

  defaultValues(chart: Chart): ValuesFile {
    return this.#read(posix.join(chart.folder, 'values.yaml'))
  }

  /** Lists a chart's further values files, such as values-production.yaml, in its own folder or the folder above. */
  otherValues(chart: Chart): ValuesFile[] {
    const above = [...this.#above].filter(([, owner]) => owner === chart).map(([path]) => path)
    return this.#repository.paths
      .filter((path) => chart.folder === '.' || path.startsWith(`${chart.folder}/`))
      .filter((path) => OTHER_VALUES.test(pathIn(chart, path)) && !path.endsWith('.schema.yaml'))
      .concat(above)
      .map((path) => this.#read(path))
  }

  #findValuesAbove(): void {
    const deployed = this.all.filter(({ folder, isLibrary, isNested }) => folder !== '.' && !isLibrary && !isNested)
    for (const [folder, charts] of groupBy(deployed, (chart) => posix.dirname(chart.folder))) {
      const hasSharedLayer = this.#repository.has(posix.join(folder, 'values.yaml'))
      for (const path of folder === '.' ? this.#repository.paths : this.#repository.pathsUnder(folder)) {
        const name = pathIn({ folder }, path)
        if (!OTHER_VALUES.test(name) || name.endsWith('.schema.yaml') || this.ownerOf(path)) continue
        this.#above.set(path, hasSharedLayer ? undefined : chartNamedBy(name, charts))
      }
    }
  }

  #read(file: string): ValuesFile {
    return { file, text: this.#repository.read(file) ?? '' }
  }
}

/** Reads the files that `--values` names, which may lie outside the repository. */
export function readValues({ values = [], cwd = '.' }: Input, { root }: Repository): ValuesFile[] {
  return values.map((path) => {
    const full = resolve(cwd, path)
    try {
      return { file: relative(root, full).replaceAll(sep, '/'), text: decodeText(readFileSync(full)) }
    } catch (error) {
      const { code } = error as NodeJS.ErrnoException
      throw new LameduckError('LAMEDUCK_NO_SUCH_PATH', `--values names ${path}, which cannot be read (${code}).`)
    }
  })
}

/** Helm reports what is wrong with its own files, so nothing is noted as skipped here. */
export function firstDocumentOf({ file, text }: ValuesFile): Tree | undefined {
  return parseDocuments(text, { file, line: 1 }).items[0]
}

/** A values file is for the chart in its name, or for the only chart if its name holds just an environment. */
function chartNamedBy(fileName: string, charts: readonly Chart[]): Chart | undefined {
  const label = fileName.replace(/\.ya?ml$/, '').replace(/^values[._/-]|[._-]values$/, '')
  if (ENVIRONMENT.test(label)) return charts.length === 1 ? charts[0] : undefined
  const named = charts.filter(
    ({ name }) => label === name || (label.startsWith(name) && ENVIRONMENT.test(label.slice(name.length + 1))),
  )
  return named.length === 1 ? named[0] : undefined
}

function pathIn({ folder }: Pick<Chart, 'folder'>, path: string): string {
  return folder === '.' ? path : path.slice(folder.length + 1)
}

function dependencyOf(entry: Tree, chartFolder: string): Dependency {
  const path = /^file:\/\/([^/].*?)\/*$/.exec(entry.get('repository').text ?? '')?.[1]
  return {
    name: entry.get('name').text ?? '',
    alias: entry.get('alias').text,
    folder: path === undefined ? undefined : posix.join(chartFolder, path),
    exportsValues: entry.get('import-values').items().length > 0,
  }
}
