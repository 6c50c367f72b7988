import { readFileSync } from 'node:fs'
import { posix, relative, resolve, sep } from 'node:path'
import { LameduckError } from '../../../lifecycle/errors.js'
import { parseDocuments } from '../../files/documents.js'
import { foldersUpFrom } from '../../files/folders.js'
import type { Input } from '../../files/open.js'
import type { Repository } from '../../files/repository.js'
import { decodeText } from '../../files/text.js'
import type { Tree } from '../../files/tree.js'

export interface Chart {
  readonly name: string
  readonly folder: string
  /** The path of its Chart.yaml. */
  readonly file: string
  readonly isLibrary: boolean
  /** It lies in the `charts` or `templates` folder of another chart, and is rendered only as a part of that. */
  readonly isNested: boolean
  readonly dependencies: readonly Dependency[]
}

interface Dependency {
  readonly name: string
  readonly alias: string | undefined
  /** The folder that a `file://` repository names. */
  readonly folder: string | undefined
}

export interface ValuesFile {
  readonly file: string
  readonly text: string
}

const OTHER_VALUES = /^(values[._-][^/]+|[^/]+[._-]values|values\/[^/]+)\.ya?ml$/
const OWN_FILE = /^((templates|charts|crds)\/|(Chart|values)\.yaml$)/

/** The Helm charts of a repository, and the files that belong to each. */
export class Charts {
  readonly #byFolder = new Map<string, Chart>()
  readonly #repository: Repository

  constructor(repository: Repository) {
    this.#repository = repository
    const files = repository.paths.filter((path) => posix.basename(path) === 'Chart.yaml')
    for (const file of files.toSorted((a, b) => a.length - b.length)) {
      const folder = posix.dirname(file)
      const metadata = firstDocumentOf({ file, text: repository.read(file) ?? '' })
      this.#byFolder.set(folder, {
        name: metadata?.get('name').text ?? posix.basename(folder),
        folder,
        file,
        isLibrary: metadata?.get('type').text === 'library',
        isNested: this.ownerOf(file) !== undefined,
        dependencies: (metadata?.get('dependencies').items() ?? []).map((each) => dependencyOf(each, folder)),
      })
    }
  }

  get all(): Chart[] {
    return [...this.#byFolder.values()]
  }

  /** The outermost chart of which a file is a template, a values file or another part that only Helm reads. */
  ownerOf(path: string): Chart | undefined {
    if (this.#byFolder.size === 0) return undefined
    const around = foldersUpFrom(posix.dirname(path)).flatMap((folder) => this.#byFolder.get(folder) ?? [])
    return around.findLast((chart) => OWN_FILE.test(pathIn(chart, path)) || OTHER_VALUES.test(pathIn(chart, path)))
  }

  /** A dependency, by its name or alias, if its source is in the repository. */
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

  /** The values files beside a chart's own, such as values-production.yaml. */
  otherValues(chart: Chart): ValuesFile[] {
    return this.#repository.paths
      .filter((path) => chart.folder === '.' || path.startsWith(`${chart.folder}/`))
      .filter((path) => OTHER_VALUES.test(pathIn(chart, path)) && !path.endsWith('.schema.yaml'))
      .map((path) => this.#read(path))
  }

  #read(file: string): ValuesFile {
    return { file, text: this.#repository.read(file) ?? '' }
  }
}

/** The files of `--values`, which may lie outside the repository. */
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

function pathIn({ folder }: Chart, path: string): string {
  return folder === '.' ? path : path.slice(folder.length + 1)
}

function dependencyOf(entry: Tree, chartFolder: string): Dependency {
  const path = /^file:\/\/([^/].*?)\/*$/.exec(entry.get('repository').text ?? '')?.[1]
  return {
    name: entry.get('name').text ?? '',
    alias: entry.get('alias').text,
    folder: path === undefined ? undefined : posix.join(chartFolder, path),
  }
}
