import type { Repository } from '../files/repository.js'
import { NODE, programOf } from './programs.js'

/** In each language, `handles` matches a handler of the signal, or a library that may set a handler. */
const LANGUAGES = [
  {
    program: NODE,
    source: /\.[cm]?[jt]sx?$/,
    manifest: /(^|\/)package\.json$/,
    handles:
      /SIGTERM|lameduck|graceful|shutdown|terminus|close-with-grace|lightship|exit-hook|signal-exit|node-cleanup|"(workspace|file|link):|"(next|nuxt|pm2|throng|death|moleculer|egg|fastify-cli|graphile-worker)"|@(adonisjs|strapi|sveltejs|apollo|temporalio|medusajs)\/|apollo-server/i,
  },
  {
    program: /^python[\d.]*$/,
    source: /\.py$/,
    manifest: /(^|\/)(requirements[^/]*\.(txt|in)|pyproject\.toml|Pipfile)$/,
    handles:
      /SIGTERM|graceful|add_signal_handler|\b(uvicorn|gunicorn|hypercorn|daphne|granian|aiohttp|sanic|quart|twisted|scrapy|celery|dramatiq|rq|arq|huey|faststream|cherrypy|streamlit|gradio|telegram|aiogram)\b/i,
  },
]
/** A larger project takes long to search, and is not judged. */
const MAX_FILES = 500

/** Searches a project's own files for a handler of SIGTERM. */
export class HandlerSearch {
  readonly #repository: Repository
  readonly #lacking = new Map<string, boolean>()

  constructor(repository: Repository) {
    this.#repository = repository
  }

  /** True only if the command runs a file with Node or Python, and the project's source is here and shows no handler. */
  areMissing(words: readonly string[], folder: string): boolean {
    const program = programOf(words)
    const language = LANGUAGES.find((each) => each.program.test(program))
    const args = words.slice(1)
    const loadsOtherCode = args.some((word) => /^(-[mr]|--(import|require))\b|node_modules|^\$/.test(word))
    if (!language || loadsOtherCode || !args.some((word) => language.source.test(word))) return false

    const key = `${program} ${folder}`
    if (!this.#lacking.has(key)) {
      const files = this.#repository
        .pathsUnder(folder)
        .filter((path) => language.source.test(path) || language.manifest.test(path))
      const isSearchable = files.length <= MAX_FILES && files.some((path) => language.source.test(path))
      this.#lacking.set(key, isSearchable && !files.some((path) => this.#repository.read(path, language.handles)))
    }
    return this.#lacking.get(key) === true
  }
}
