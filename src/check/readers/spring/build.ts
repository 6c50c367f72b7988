import { posix } from 'node:path'
import { parseXml, XmlElement } from '@rgrove/parse-xml'
import { foldersUpFrom, type Repository } from '../../files/repository.js'
import { layersIn } from './documents.js'

export const BUILD_FILES = ['pom.xml', 'build.gradle', 'build.gradle.kts']
const BOOT_ARTIFACT = /^spring-boot-(starter-parent|dependencies|maven-plugin)$/
const GRADLE_BOOT_VERSION =
  /(?:org\.springframework\.boot["']\)?\s{1,9}version[\s(]{1,9}["']?|spring-boot-(?:gradle-plugin|dependencies):)([\w.${}-]+)/
/** Matches a variable for Spring Boot's version, in Gradle's scripts or its version catalog. */
const GRADLE_BOOT_VARIABLE = /\bspring[-_.]?boot(?:[-_.]?version)?["']?\]?\s{0,9}=\s{0,9}["'](\d+\.\d+)/i

export interface Build {
  readonly exists: boolean
  readonly artifact: string | undefined
  readonly usesBoot: boolean
  readonly bootVersion: { readonly major: number; readonly minor: number } | undefined
  readonly usesSqs: boolean
  readonly fetchesConfigMaps: boolean
}

interface BuildFile {
  readonly artifact?: string | undefined
  /** Whether the build inherits from a folder above. A POM does not if it has no parent, or Spring Boot's own. */
  readonly inherits: boolean
  /** The version as it is written, which may be the name of one of the `variables`. */
  readonly bootVersion: string | undefined
  readonly variables: ReadonlyMap<string, string>
  readonly dependencies: readonly string[]
}

/** Reads a project's Maven or Gradle files. Spring Boot's version may come from a folder above the project. */
export class Builds {
  readonly #repository: Repository
  readonly #files = new Map<string, BuildFile | undefined>()

  constructor(repository: Repository) {
    this.#repository = repository
  }

  of(folder: string): Build {
    const own = this.#fileIn(folder)
    const above = foldersUpFrom(folder).flatMap((each) => this.#fileIn(each) ?? [])
    const chain = above.slice(0, above.findIndex((file) => !file.inherits) + 1 || undefined)
    const variable = (name: string) => chain.map((file) => file.variables.get(name)).find(Boolean)
    const written = chain.map((file) => file.bootVersion).find(Boolean) ?? ''
    const version = /^(\d+)\.(\d+)/.exec(variable(written.replace(/[${}]/g, '')) ?? written)
    const dependsOn = (name: RegExp) => own?.dependencies.some((each) => name.test(each)) ?? false
    return {
      exists: own !== undefined,
      artifact: own?.artifact,
      usesBoot: dependsOn(/spring[-.]?(boot|cloud)|springframework\.boot/i),
      bootVersion: version ? { major: Number(version[1]), minor: Number(version[2]) } : undefined,
      usesSqs: dependsOn(/spring.cloud.aws.(starter.)?sqs/),
      fetchesConfigMaps: dependsOn(/spring.cloud.starter.kubernetes.*(config|all)$/),
    }
  }

  #fileIn(folder: string): BuildFile | undefined {
    if (!this.#files.has(folder)) {
      const read = (name: string) => this.#repository.read(posix.join(folder, name))
      const pom = read('pom.xml')
      this.#files.set(folder, pom === undefined ? gradleFile(read) : mavenFile(pom))
    }
    return this.#files.get(folder)
  }
}

function mavenFile(text: string): BuildFile | undefined {
  let project: XmlElement[]
  try {
    project = [parseXml(text.trimStart(), { ignoreUndefinedEntities: true }).root as XmlElement]
  } catch {
    return { inherits: false, bootVersion: undefined, variables: new Map(), dependencies: [] }
  }
  const children = (parents: XmlElement[]) =>
    parents.flatMap((each) => each.children).filter((each) => each instanceof XmlElement)
  const find = (from: XmlElement[], path: string) =>
    path.split('/').reduce((parents, name) => children(parents).filter((each) => each.name === name), from)
  const textOf = (element: XmlElement, name: string) => find([element], name)[0]?.text.trim()
  const artifactOf = (element: XmlElement) => textOf(element, 'artifactId') ?? ''
  const [parent, managed, plugins, used] = [
    find(project, 'parent'),
    find(project, 'dependencyManagement/dependencies/dependency'),
    find(project, 'build/plugins/plugin'),
    find(project, 'dependencies/dependency').filter((each) => textOf(each, 'scope') !== 'test'),
  ]
  const boot = [...parent, ...managed, ...plugins].filter((each) => BOOT_ARTIFACT.test(artifactOf(each)))
  return {
    artifact: project.map(artifactOf)[0] || undefined,
    inherits: parent.some((each) => !boot.includes(each)),
    bootVersion: boot.map((each) => textOf(each, 'version')).find(Boolean),
    variables: new Map(children(find(project, 'properties')).map((each) => [each.name, each.text.trim()])),
    dependencies: [...parent, ...plugins, ...used].map(artifactOf),
  }
}

/** Gradle's files are programs, so only the usual spellings of a version or a dependency are found. */
function gradleFile(read: (name: string) => string | undefined): BuildFile | undefined {
  const code = (name: string) =>
    (read(`${name}.gradle`) ?? read(`${name}.gradle.kts`))?.replace(
      /(^|\s)\/\/.*|^[ \t]*\/\*[\s\S]*?(\*\/|$(?![\s\S]))/gm,
      '',
    )
  const [build, settings] = [code('build'), code('settings')]
  if (build === undefined && settings === undefined) return undefined
  const all = [build, settings, read('gradle/libs.versions.toml')?.replace(/#.*/g, '')].join('\n')
  const name = 'gradle.properties'
  const properties = layersIn({ name, text: read(name) ?? '', at: { file: name, line: 1 } }).flatMap((layer) => [
    ...layer.properties.values(),
  ])
  const written = GRADLE_BOOT_VERSION.exec(all)?.[1]
  const lines = (build ?? '').split('\n').filter((line) => !/^\s*test[A-Z]/.test(line))
  return {
    artifact: /rootProject\.name\s*=\s*["']([\w.-]+)/.exec(settings ?? '')?.[1],
    inherits: settings === undefined,
    bootVersion: written && /^\d/.test(written) ? written : (GRADLE_BOOT_VARIABLE.exec(all)?.[1] ?? written),
    variables: new Map(properties.map(({ key, text }) => [key, text.value ?? ''])),
    dependencies: lines.flatMap((line) => line.match(/[\w.-]+/g) ?? []),
  }
}
