import { posix } from 'node:path'
import { groupBy } from '../../collections.js'
import type { Repository } from '../repository.js'
import { type SourcePosition, Tree } from '../tree.js'
import { descend, type EvaluationScope, evaluate, evaluateBody, render } from './evaluate.js'
import { parseFile } from './parser.js'
import type { Block, Body, Expression } from './syntax.js'
import { withDefaults } from './type-defaults.js'

export interface TerraformResource {
  /** The resource's type or, for the call of a module that is not in the repository, the module's source. */
  readonly type: string
  /**
   * The resource's label. In a called module, a generic label such as `this` is replaced by the name of the call, or of
   * the caller's folder.
   */
  readonly label: string
  /** The name by which a value's `references` refer to this resource. */
  readonly address: string
  body(): Tree
}

interface TerraformProject extends Omit<EvaluationScope, 'lookup'> {
  readonly folders: ReadonlyMap<string, Block[]>
}

type Inputs = (name: string) => Tree | undefined

/** Modules that each call the next several times would otherwise multiply without limit. */
const MAX_MODULES = 2000

/** Matches names that say what a resource is or where it runs, and not which service it belongs to. */
const GENERIC_NAME =
  /^(\.|this|main|default|app|(ecs[-_]|fargate[-_])?(service|task([-_]def(inition)?)?)s?|ecs|fargate|infra(structure)?|terraform|tf|aws|live|deploy|modules|env(ironment)?s?|dev|stag(e|ing)|prod(uction)?)$/

/** Returns the resources of each root module, including the resources of the local modules that it calls. */
export function terraformRoots(files: readonly string[], repository: Repository): TerraformResource[][] {
  const parse = (file: string): Body | undefined => {
    const parsed = parseFile(repository.read(file) ?? '', file)
    if ('blocks' in parsed) return parsed
    repository.skip(parsed)
    return undefined
  }
  const folders = new Map(
    [...byFolder(files)].map(([folder, own]) => [folder, own.flatMap((file) => parse(file)?.blocks ?? [])]),
  )
  const called = new Set([...folders].flatMap(([folder, blocks]) => blocks.map((block) => calledFolder(block, folder))))
  const loadsByItself = (path: string) => /(^|\/)(terraform|[^/]*\.auto)\.tfvars(\.json)?$/.test(path)
  const tfvars = byFolder(repository.paths.filter(loadsByItself))
  const varFiles = repository.paths.filter((path) => /\.tfvars(\.json)?$/.test(path) && !loadsByItself(path))

  function inputsOf(project: TerraformProject): Inputs {
    const scope = { ...project, lookup: (_: unknown, at: SourcePosition) => Tree.unknown(at) }
    const isAuto = (file: string) => Number(/\.auto\.tfvars(\.json)?$/.test(file))
    const inOrder = (tfvars.get(project.root) ?? []).toSorted((a, b) => isAuto(a) - isAuto(b))
    const valuesIn = (file: string) => {
      if (file.endsWith('.json')) return repository.documents(file).flatMap((document) => document.entries())
      const body = parse(file)
      return body ? evaluateBody(body, scope).entries() : []
    }
    // Any other .tfvars file may be passed as -var-file, so a variable that it sets is unknown.
    const chosenLater = varFiles
      .filter((file) => project.root === '.' || file.startsWith(`${project.root}/`))
      .flatMap(valuesIn)
    const byName = new Map([
      ...inOrder.flatMap(valuesIn),
      ...chosenLater.map(([name, { position }]) => [name, Tree.unknown(position)] as const),
    ])
    return (name) => byName.get(name)
  }

  return [...folders.keys()]
    .filter((folder) => !called.has(folder))
    .map((root) => {
      const project = { repository, root, folders, nesting: { depth: 0 } }
      return new TerraformModule(project, root, inputsOf(project), [], { modules: 0 }).resources(root.split('/'))
    })
}

/** One instance of a module: its folder, evaluated with the inputs of one call. */
class TerraformModule {
  readonly #scope: EvaluationScope
  readonly #folder: string
  readonly #inputs: Inputs
  readonly #id: number
  readonly #blocks = new Map<string, Block>()
  readonly #locals = new Map<string, Expression>()
  readonly #children = new Map<string, TerraformModule>()
  readonly #known = new Map<string, Tree>()

  constructor(
    project: TerraformProject,
    folder: string,
    inputs: Inputs,
    callers: string[],
    count: { modules: number },
  ) {
    this.#scope = { ...project, lookup: (path, at) => this.#lookup(path, at) }
    this.#folder = folder
    this.#inputs = inputs
    this.#id = count.modules++
    for (const block of project.folders.get(folder) ?? []) {
      this.#blocks.set([block.type, ...block.labels].join('.'), block)
      if (block.type === 'locals') for (const [name, expression] of block.attributes) this.#locals.set(name, expression)
      const child = calledFolder(block, folder)
      if (!child || !project.folders.has(child) || callers.includes(child) || count.modules > MAX_MODULES) continue
      const given = (name: string) => this.#evaluate(block.attributes.get(name))
      this.#children.set(block.labels[0] ?? '', new TerraformModule(project, child, given, [...callers, folder], count))
    }
  }

  /** `names` lists the folders of the root module's path, and then the calls that lead to this module. */
  resources(names: readonly string[]): TerraformResource[] {
    const isCalled = this.#id > 0
    const labelOf = (own: string) => (isCalled && [...names, own].findLast((name) => !GENERIC_NAME.test(name))) || own
    return [...this.#blocks.values()].flatMap((block) => {
      const [first = '', second = ''] = block.labels
      const body = () => evaluateBody(block, this.#scope)
      if (block.type === 'resource')
        return { type: first, label: labelOf(second), address: this.#address(first, second), body }
      if (block.type !== 'module') return []
      const remote = { type: sourceOf(block), label: first, address: this.#address('module', first), body }
      return this.#children.get(first)?.resources([...names, first]) ?? remote
    })
  }

  #lookup(path: readonly string[], at: SourcePosition): Tree {
    const [head = '', name = '', ...rest] = path
    const attribute = (block: string, key: string) => this.#evaluate(this.#blocks.get(block)?.attributes.get(key))
    const once = (length: number, compute: () => Tree | undefined) => {
      const key = path.slice(0, length).join('.')
      if (!this.#known.has(key)) {
        // The name is marked unknown while it is computed, so that a cycle of references ends.
        this.#known.set(key, Tree.unknown(at))
        this.#known.set(key, compute() ?? Tree.unknown(at))
      }
      return descend(this.#known.get(key) as Tree, path.slice(length))
    }

    if (head === 'local') return once(2, () => this.#evaluate(this.#locals.get(name)))
    if (head === 'var') {
      return once(2, () => {
        const variable = `variable.${name}`
        const given = this.#inputs(name)
        const isRefused = given?.exists === false && attribute(variable, 'nullable')?.text === 'false'
        const value = given && !isRefused ? given : attribute(variable, 'default')
        return value && withDefaults(value, this.#blocks.get(variable)?.attributes.get('type'), this.#scope)
      })
    }
    if (head === 'path') {
      return new Tree(at, { text: (name === 'module' && posix.relative(this.#scope.root, this.#folder)) || '.' })
    }
    if (head === 'data' && name === 'template_file' && rest[1] === 'rendered') {
      const block = `data.template_file.${rest[0]}`
      return once(4, () =>
        render(attribute(block, 'template') ?? Tree.unknown(at), attribute(block, 'vars') ?? new Tree(at), this.#scope),
      )
    }
    const child = head === 'module' && this.#children.get(name)
    if (child) return once(3, () => child.#evaluate(child.#blocks.get(`output.${rest[0]}`)?.attributes.get('value')))
    return new Tree(at, { open: true, references: [this.#address(head, name)] })
  }

  #evaluate(expression: Expression | undefined): Tree | undefined {
    return expression && evaluate(expression, this.#scope)
  }

  #address(type: string, label: string): string {
    return `${this.#id}.${type}.${label}`
  }
}

function sourceOf(block: Block): string {
  const source = block.type === 'module' ? block.attributes.get('source') : undefined
  return (source?.kind === 'literal' && source.text) || ''
}

function calledFolder(block: Block, folder: string): string | undefined {
  const source = sourceOf(block)
  return source.startsWith('.') ? posix.join(folder, source).replace(/\/$/, '') : undefined
}

const byFolder = (files: readonly string[]) => groupBy(files, posix.dirname)
