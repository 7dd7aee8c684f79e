# The public API. Type checkers read it here, and so does __init__.py; "as" marks each name as exported.
# A function under a "Commands:" heading is also a command, which `hf-tokext --help` lists in this order.
# isort: skip_file

# Commands: Make a tokenizer
from .editing.convert import convert as convert
from .extending.extend import extend as extend
from .editing.edit import edit as edit
from .training.train import train as train

# Commands: Give it to a model
from .adapting.adapt import adapt as adapt
from .exporting.export import export as export
from .hub.push import push as push

# Commands: Look at it
from .inspecting.views import show as show
from .inspecting.check import check as check
from .inspecting.diff import diff as diff
from .evaluation.evaluate import evaluate as evaluate
from .inspecting.views import vocab as vocab

# Commands: Change its size
from .pruning.prune import prune as prune
from .tuning.tune import tune as tune
from .extending.merge import merge as merge
from .growing.grow import grow as grow

# Commands: Work on a corpus
from .encoding.encode import encode as encode
from .routing import route as route
from .segmentation.segment import segment as segment
from .segmentation.train import train_segmenter as train_segmenter

# Other functions, classes and results
from .comparing.results import Answer as Answer
from .comparing.results import Measure as Measure
from .comparing.results import ModelComparison as ModelComparison
from .adapting.fitting import Fit as Fit
from .adapting.fitting import FitFailed as FitFailed
from .adapting.result import Adaptation as Adaptation
from .collators.chat import ChatCollator as ChatCollator
from .collators.infilling import InfillingCollator as InfillingCollator
from .collators.lora import add_lora as add_lora
from .corpus import Corpus as Corpus
from .corpus.rows import Counts as Counts
from .editing.edit import Edit as Edit
from .encoding.array_encoder import ArrayEncoder as ArrayEncoder
from .encoding.result import Encoded as Encoded
from .errors import TokextError as TokextError
from .exporting.export import Export as Export
from .exporting.ranks_file import RanksExport as RanksExport
from .extending.extend import Extension as Extension
from .extending.merge import Merge as Merge
from .growing.dynamic import DynamicVocabulary as DynamicVocabulary
from .growing.state import Statistics as Statistics
from .growing.lookup import TokenDetails as TokenDetails
from .growing.grow import Growth as Growth
from .growing.state import Update as Update
from .growing.state import Usage as Usage
from .hub.push import Pushed as Pushed
from .inspecting.check import Report as Report
from .inspecting.diff import Cut as Cut
from .inspecting.diff import Diff as Diff
from .inspecting.views import Entry as Entry
from .inspecting.views import Tokenization as Tokenization
from .learning.comparison import Comparison as Comparison
from .pruning.prune import Pruning as Pruning
from .pruning.prune import Agreement as Agreement
from .routing import Routed as Routed
from .routing import Router as Router
from .runtime.segmenters.segmenter import Segmenter as Segmenter
from .runtime.tokenizer.sp_tokenizer import SPTokenizer as SPTokenizer
from .segmentation.labelled import WordScores as WordScores
from .segmentation.loading import load_segmenter as load_segmenter
from .segmentation.neural import Epoch as Epoch
from .segmentation.segment import Segmentation as Segmentation
from .segmentation.train import TrainedSegmenter as TrainedSegmenter
from .training.train import Trained as Trained
from .tuning.search import Candidate as Candidate
from .tuning.search import Weights as Weights
from .tuning.tune import Tuning as Tuning
from .writing.classes import GLMTokenizer as GLMTokenizer
from .writing.classes import GLMTokenizerFast as GLMTokenizerFast
from .writing.inspection import Finding as Finding
from .writing.staging import Folder as Folder

__version__: str
